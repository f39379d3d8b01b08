//! The latest events: what is kept, and `GET /v1/events`.

mod command;
mod disk;
mod privacy;

use std::fs;
use std::io;
use std::process::Stdio;

use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};

use crate::kernel_log::append;
use crate::otlp::{Protocol, Receiver, UNAVAILABLE, report};
use crate::support::{Agent, Setup, eventually, http, outcome, write_file};

const FILE: &str = "state/events.jsonl";

/// The end of a job, which `executable` tells from the others.
fn job(executable: &str, exit_code: u8) -> Value {
    json!({
        "timestamp": Utc::now(), "duration_seconds": 5, "exit_code": exit_code,
        "executable": executable,
    })
}

fn end_job(agent: &Agent, executable: &str) {
    agent.push("/v1/jobs", job(executable, 0).to_string());
}

fn get(agent: &Agent, query: &str) -> http::Response {
    let stream = http::unix(&agent.socket()).unwrap();
    http::send(stream, &format!("GET /v1/events?{query}"), &[], b"").unwrap()
}

fn answer(agent: &Agent, query: &str) -> Value {
    let response = get(agent, query);
    assert_eq!(response.status, 200, "{}", response.text());
    response.json()
}

fn parse_lines(lines: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap();
    lines.lines().map(parse).collect()
}

/// What `vramscope events --json` prints.
#[track_caller]
fn listed(setup: &Setup) -> Vec<Value> {
    let (code, lines, log) = outcome(setup.command("events").arg("--json"));
    assert_eq!(code, Some(0), "{log}");
    parse_lines(&lines)
}

/// The values of one attribute, of the events that have it.
fn values<'a>(events: &'a [Value], attribute: &str) -> Vec<&'a str> {
    let value = |event: &'a Value| event["attributes"][attribute].as_str();
    events.iter().filter_map(value).collect()
}

fn executables(events: &[Value]) -> Vec<&str> {
    values(events, "process.executable.name")
}

fn named<'a>(events: &'a [Value], name: &str) -> Vec<&'a Value> {
    let has_name = |event: &&Value| event["event_name"] == name;
    events.iter().filter(has_name).collect()
}

/// The setup needs a kernel log from its start.
fn cause_xid(agent: &Agent, rest: &str) {
    agent.expect(r#"vramscope_source_up{source="kmsg"}"#, 1.0);
    let line = format!("4,1,1,-;NVRM: Xid (PCI:0000:3a:00): {rest}\n");
    append(&agent.setup, line);
    eventually("the Xid's event", || {
        named(&listed(&agent.setup), "vramscope.gpu.xid")
            .pop()
            .map(drop)
    });
}

fn with_kernel_log() -> Setup {
    let setup = Setup::new();
    write_file(setup.path("kmsg"), "");
    setup
}

#[test]
fn the_route_selects_by_age_severity_number_and_cursor() {
    let agent = Setup::new().start();
    let empty = json!({"version": 1, "events": [], "cursor": 0, "more": false, "missed": false});
    assert_eq!(answer(&agent, ""), empty);
    let mut old = job("old", 0);
    old["timestamp"] = json!(Utc::now() - TimeDelta::hours(2));
    agent.push("/v1/jobs", json!([old, job("failed", 1)]).to_string());
    let cursor = answer(&agent, "limit=0")["cursor"].as_u64().unwrap();
    end_job(&agent, "new");
    for (query, expected) in [
        ("", &["old", "failed", "new"][..]),
        ("since=1h", &["failed", "new"]),
        ("since=100000000years", &["old", "failed", "new"]),
        ("limit=1", &["new"]),
        ("limit=1&severity=warn", &["failed"]),
        (&format!("after={cursor}"), &["new"]),
        (&format!("after={}", u64::MAX), &[]),
    ] {
        let list = answer(&agent, query);
        let events = list["events"].as_array().unwrap();
        assert_eq!(executables(events), expected, "{query}");
    }
}

#[test]
fn a_bad_query_is_refused_and_the_route_is_on_the_socket_alone() {
    let agent = (Setup::new().arg("--ingest.listen-address=127.0.0.1:0")).start();
    for (query, cause) in [
        ("since=5", "since must be a duration"),
        ("limit=-1", "limit must be a whole number"),
        ("after=x", "after must be"),
        ("severity=loud", "severity must be"),
        ("limit=1&limit=2", "limit is given twice"),
        ("user=0", "user is unknown"),
    ] {
        let response = get(&agent, query);
        assert_eq!(response.status, 400, "{query}");
        assert!(response.text().contains(cause), "{}", response.text());
    }
    let tcp = http::tcp(agent.logged_address("over TCP on ").unwrap());
    let over_tcp = http::send(tcp, "GET /v1/events", &[], b"").unwrap();
    assert_eq!([over_tcp.status, agent.get("/v1/events").status], [404; 2]);
}

#[test]
fn floods_of_reports_and_routine_events_push_out_no_fault_or_failure_and_stay_within_the_size() {
    let setup = with_kernel_log();
    let mut agent = setup.start_command(setup.command("serve"), Stdio::null());
    cause_xid(&agent, "79, GPU has fallen off the bus.");
    agent.push("/v1/jobs", job("failed", 1).to_string());
    let cursor = answer(&agent, "limit=0")["cursor"].take();
    let mut sizes = Vec::new();
    for round in 0..24 {
        let reports = vec![report(&round.to_string()); 150];
        agent.push("/v1/reports", json!(reports).to_string());
        for _ in 0..4 {
            let jobs = vec![job(&round.to_string(), 0); 32];
            agent.push("/v1/jobs", json!(jobs).to_string());
        }
        sizes.push(eventually("the round to be written", || {
            let text = fs::read_to_string(setup.path(FILE)).ok()?;
            let last = answer(&agent, "limit=0")["cursor"].to_string();
            text.contains(&last).then_some(text.len())
        }));
    }
    assert!(!sizes.is_sorted(), "the file never shrank: {sizes:?}");
    assert!(sizes.iter().all(|&size| size <= 2 << 20), "{sizes:?}");
    let list = answer(&agent, &format!("after={cursor}"));
    assert_eq!([&list["more"], &list["missed"]], [true; 2]);

    let events = listed(&setup);
    assert_eq!(named(&events, "vramscope.gpu.xid").len(), 1);
    let (jobs, sessions) = (executables(&events), values(&events, "session.id"));
    assert_eq!([jobs[0], jobs[jobs.len() - 1]], ["failed", "23"]);
    assert!(!jobs.contains(&"0") && !sessions.contains(&"0") && sessions.contains(&"23"));
    agent.terminate();
    assert!(
        listed(&setup) == events,
        "the file differs from the answers"
    );
}

#[test]
fn a_large_report_keeps_its_first_events_and_a_large_event_is_cut() {
    let agent = Setup::new().start();
    agent.push("/v1/reports", report("earlier").to_string());
    let mut large = report("large");
    large["stack_traces"] = json!(vec![json!({"frames": []}); 5000]);
    agent.push("/v1/reports", large.to_string());
    let oom = json!({"request_bytes": 9, "message": "m", "stack": "\u{1}".repeat(30_000)});
    agent.push("/v1/ooms", oom.to_string());

    let events = listed(&agent.setup);
    assert_eq!(named(&events, "vramscope.debug.report").len(), 2);
    let stacks = named(&events, "vramscope.debug.stack_trace").len();
    assert!((100..5000).contains(&stacks), "{stacks}");
    let oom = named(&events, "vramscope.pool.oom")[0];
    assert!(oom.to_string().len() <= 64 << 10);
    let stack = oom["attributes"]["code.stacktrace"].as_str().unwrap();
    let (kept, marker) = stack.split_once('…').unwrap();
    assert_eq!(marker, format!(" [{} bytes cut]", 30_000 - kept.len()));
    assert_eq!(oom["attributes"]["vramscope.truncated"], true);
}

#[test]
fn with_a_full_spool_a_refused_report_is_listed_once_and_with_its_exported_uid() {
    let receiver = Receiver::start(Protocol::Http);
    receiver.always(UNAVAILABLE);
    let setup = receiver.setup_for_logs().arg("--spool.max-size=64KiB");
    let agent = setup.start();
    let post = |session| {
        agent
            .post("/v1/reports", report(session).to_string())
            .status
    };
    while post("fills") == 202 {}
    assert_eq!(post("again"), 503);
    agent.push("/v1/jobs", job("not-exported", 1).to_string());
    receiver.always(crate::otlp::Answer::Accept);
    eventually("room", || (post("again") == 202).then_some(()));

    let events = listed(&setup);
    assert_eq!(executables(&events), ["not-exported"]);
    let reports: Vec<_> = (named(&events, "vramscope.debug.report")
        .into_iter()
        .cloned())
    .collect();
    let sessions = values(&reports, "session.id");
    assert_eq!(sessions.iter().filter(|it| **it == "again").count(), 1);
    let logs = receiver.await_logs(reports.len());
    let exported = Vec::from_iter(logs.iter().map(|log| log.text("log.record.uid")));
    assert_eq!(values(&reports, "log.record.uid"), exported);
}

#[test]
fn with_a_blocked_output_faults_and_jobs_are_listed_and_refused_reports_are_not() {
    let (_reader, writer) = io::pipe().unwrap();
    let setup = with_kernel_log();
    let agent = setup.start_command(setup.command("serve"), writer);
    // More than a pipe holds.
    agent.push(
        "/v1/reports",
        json!(vec![report("waits"); 4000]).to_string(),
    );
    let refused = report("refused").to_string();
    agent.push("/v1/jobs", job("failed", 1).to_string());
    assert_eq!(agent.post("/v1/reports", refused).status, 503);
    cause_xid(&agent, "79, GPU has fallen off the bus.");
    let events = listed(&setup);
    assert_eq!(executables(&events), ["failed"]);
    assert!(!values(&events, "session.id").contains(&"refused"));
}

#[test]
fn the_longest_stack_is_kept_whole_and_a_future_time_is_not() {
    let agent = Setup::new().start();
    let stack = "  File \"train.py\", line 1, in step\n".repeat(900) + "last frame";
    let oom = json!({"timestamp": "2099-01-01T00:00:00Z", "request_bytes": 9, "stack": stack});
    agent.push("/v1/ooms", oom.to_string());
    let events = listed(&agent.setup);
    let oom = named(&events, "vramscope.pool.oom")[0];
    assert_eq!(oom["attributes"]["code.stacktrace"], stack);
    assert!(!oom["time"].as_str().unwrap().starts_with("2099"));
}
