//! `/v1/reports`.

use serde_json::{Value, json};

use super::{REPORT, record};
use crate::otlp::{Protocol, Receiver};
use crate::support::Setup;

#[test]
fn a_report_becomes_an_event_for_itself_and_for_each_entry() {
    let agent = Setup::new().start();
    agent.push(
        "/v1/reports?source=ci",
        record("debug_report.full").to_string(),
    );

    let report = &agent.await_events(REPORT, 1)[0];
    assert_eq!(report["severity"], "ERROR");
    assert_eq!(
        report["body"],
        "AddressSanitizer: 3 errors, 3 breakpoint hits, 1 stack trace"
    );
    let attributes = &report["attributes"];
    assert_eq!(attributes["vramscope.debug.duration"], 93.25);
    assert_eq!(attributes["vramscope.debug.performance_impact"], 73.5);
    assert_eq!(
        attributes["vramscope.debug.raw_data_path"],
        "/var/log/trainer/asan.41200.log"
    );

    let hit = &agent.await_events("vramscope.debug.breakpoint_hit", 1)[0];
    assert!(
        hit["time"]
            .as_str()
            .unwrap()
            .starts_with("2026-09-21T14:15:42.5"),
        "{hit}"
    );
    let memory = agent.events("vramscope.debug.memory_error");
    let attributes = &memory[0]["attributes"];
    assert_eq!(attributes["vramscope.debug.kind"], "UseAfterFree");
    assert_eq!(
        attributes["vramscope.debug.address"],
        format!("{:#x}", 105690555281392u64)
    );
    assert_eq!(attributes["thread.id"], 41200);
    let stack = attributes["code.stacktrace"].as_str().unwrap();
    assert!(
        stack.ends_with(" in main at src/main.rs:31") && stack.lines().count() == 3,
        "{stack}"
    );
    let thread = agent.events("vramscope.debug.thread_error");
    assert_eq!(
        thread[0]["attributes"]["vramscope.debug.thread_ids"],
        json!([41202, 41203])
    );
    let stacks = agent.events("vramscope.debug.stack_trace");
    assert_eq!((memory.len(), thread.len(), stacks.len()), (2, 1, 1));

    for event in [report, hit, &memory[1], &thread[0], &stacks[0]] {
        let attributes = &event["attributes"];
        assert_eq!(attributes["session.id"], "asan_1790000100_41200");
        assert_eq!(attributes["source"], "ci");
        assert_eq!(
            attributes["user.id"],
            rustix::process::geteuid().as_raw().to_string()
        );
    }
    agent.expect(
        r#"vramscope_debug_reports_total{tool="AddressSanitizer"}"#,
        1.0,
    );
    agent.expect(
        r#"vramscope_debug_findings_total{tool="AddressSanitizer",kind="DataRace"}"#,
        1.0,
    );
}

#[test]
fn unknown_values_give_no_attributes() {
    let agent = Setup::new().start();
    let mut report = record("debug_report.nested-none");
    report["duration"] = json!({"secs": 5, "nanos": 0});
    report["details"] = json!({"duration_unknown": true});
    agent.push("/v1/reports", report.to_string());
    let events =
        [REPORT, "vramscope.debug.memory_error"].map(|name| agent.await_events(name, 1).remove(0));
    for key in [
        "duration",
        "performance_impact",
        "raw_data_path",
        "errors_not_printed",
        "address",
        "size",
    ] {
        for event in &events {
            assert_eq!(
                event["attributes"].get(format!("vramscope.debug.{key}")),
                None
            );
        }
    }
}

#[test]
fn one_invalid_report_fails_the_whole_request_and_nothing_is_counted() {
    let agent = Setup::new().start();
    let good = record("debug_report.minimal");
    let stack = json!({"frames": [], "thread_id": null});
    let finding = |kind: &str, count: u32| json!({"findings": [{"kind": kind, "description": "", "count": count}]});
    for (key, value, status, cause) in [
        (
            "session_id",
            json!("s".repeat(257)),
            422,
            "record 2 of 2: session_id is 257 bytes long",
        ),
        ("tool", json!({"Custom": "a\nb"}), 422, "tool is"),
        ("details", finding("", 1), 422, "details.findings[].kind"),
        (
            "details",
            finding("Signal", 0),
            422,
            "details.findings[].count",
        ),
        (
            "details",
            json!({"memory_errors": [{"count": 2}]}),
            422,
            "memory_errors is 0 long",
        ),
        (
            "details",
            json!({"truncated": "yes"}),
            422,
            "details.truncated",
        ),
        (
            "stack_traces",
            Value::Array(vec![stack; 9999]),
            413,
            "the limit is 10000",
        ),
    ] {
        let mut bad = good.clone();
        bad[key] = value;
        let response = agent.post("/v1/reports", json!([good, bad]).to_string());
        assert_eq!(response.status, status, "{}", response.text());
        assert!(response.text().contains(cause), "{}", response.text());
    }
    agent.push("/v1/reports", good.to_string());
    agent.expect("vramscope_debug_reports_total", 1.0);
    assert_eq!(agent.await_events(REPORT, 1).len(), 1);
}

#[test]
fn custom_tool_and_kind_labels_are_limited_but_known_ones_are_not() {
    let agent = Setup::new().start();
    let report = |tool: String, kind: String| {
        let mut report = record("debug_report.minimal");
        report["tool"] = json!({"Custom": tool});
        report["details"] = json!({"findings": [{"kind": kind, "description": "", "count": 3}]});
        report
    };
    let mut reports: Vec<_> = (0..40)
        .map(|n| report(format!("tool \"{n}\""), format!("kind{n}")))
        .collect();
    reports.push(report("LeakSanitizer".into(), "Signal".into()));
    agent.push("/v1/reports", json!(reports).to_string());
    let scrape = agent.expect(
        r#"vramscope_debug_findings_total{tool="LeakSanitizer",kind="Signal"}"#,
        3.0,
    );
    assert_eq!(scrape.all("vramscope_debug_reports_total").len(), 16 + 2);
    assert_eq!(
        scrape.get(r#"vramscope_debug_findings_total{tool="Other",kind="Other"}"#),
        Some(72.0)
    );
}

#[test]
fn a_report_that_the_spool_cannot_take_is_not_counted() {
    let receiver = Receiver::start(Protocol::Http);
    let agent = receiver
        .setup_for_logs()
        .arg("--spool.max-size=64KiB")
        .start();
    let report = record("debug_report.full");
    let response = agent.post("/v1/reports", json!(vec![&report; 100]).to_string());
    assert_eq!(response.status, 413, "{}", response.text());
    agent.push("/v1/reports", report.to_string());
    agent.expect("vramscope_debug_reports_total", 1.0);
}

#[test]
fn too_many_json_objects_are_refused_but_brackets_in_strings_are_not() {
    let agent = Setup::new().start();
    let brackets = "{},".repeat(350_000);
    let mut report = record("debug_report.minimal");
    report["details"] = json!({"notes": [format!("\"{brackets}")]});
    agent.push("/v1/reports", report.to_string());
    let response = agent.post("/v1/reports", format!("[{brackets}{{}}]"));
    assert_eq!(response.status, 413);
    assert!(response.text().contains("350000 of them objects or arrays"));
}
