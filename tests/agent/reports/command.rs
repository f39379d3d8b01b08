//! `vramscope report`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::Command;
use std::thread;

use serde_json::json;
use tempfile::TempDir;

use super::{REPORT, printed, record};
use crate::otlp::{PROTOCOLS, Receiver};
use crate::support::{Setup, fixture, fixture_text, outcome, vramscope};

fn log(name: &str) -> PathBuf {
    fixture("debug-tools").join(name)
}

fn print() -> Command {
    let mut command = vramscope();
    command.args(["report", "--print"]);
    command
}

#[test]
fn logs_reach_the_agent_as_events_and_counts() {
    let agent = Setup::new().start();
    let logs = [
        "made-up-compute-sanitizer.txt",
        "gdb13-break-segv.txt",
        "compute-sanitizer2026.1-no-cuda-call.txt",
    ];
    let (status, stdout, stderr) = outcome(
        agent
            .client()
            .args(["report", "--session-id", "run-7"])
            .args(logs.map(log)),
    );
    assert_eq!((status, stderr.as_str()), (Some(0), ""));
    let summary = "CudaMemcheck: 12 errors (11 distinct), 1200 more not printed by the tool; sent to the agent";
    assert!(stdout.contains(summary), "{stdout}");

    let reports = agent.await_events(REPORT, 3);
    let outcomes: Vec<_> = reports
        .iter()
        .map(|event| &event["attributes"]["vramscope.debug.outcome"])
        .collect();
    assert_eq!(outcomes, ["errors", "errors", "incomplete"]);
    for event in &reports {
        assert_eq!(event["attributes"]["session.id"], "run-7");
        assert_eq!(event["attributes"].get("vramscope.debug.duration"), None);
    }
    // The log has no time for a hit, so the event gets the report's time and not 1970.
    assert_eq!(
        agent.events("vramscope.debug.breakpoint_hit")[0]["time"],
        reports[1]["time"]
    );
    assert_eq!(agent.events("vramscope.debug.finding").len(), 5);
    agent.expect(r#"vramscope_debug_reports_total{tool="CudaMemcheck"}"#, 2.0);
    agent.expect(
        r#"vramscope_debug_findings_total{tool="CudaMemcheck",kind="BufferOverflow"}"#,
        2.0,
    );
    agent.expect(
        r#"vramscope_debug_findings_total{tool="GDB",kind="Signal"}"#,
        1.0,
    );
}

#[test]
fn a_file_has_a_path_and_standard_input_has_none() {
    let path = log("clang22-asan-oob.txt");
    let from_file = printed(print().arg(&path)).remove(0);
    assert_eq!(
        from_file["raw_data_path"],
        json!(path.canonicalize().unwrap())
    );
    for arguments in [&[][..], &["-"]] {
        let piped = printed(print().args(arguments).stdin(File::open(&path).unwrap())).remove(0);
        assert_eq!(piped["raw_data_path"], json!(null));
        assert_eq!(piped["memory_errors"], from_file["memory_errors"]);
        assert_ne!(piped["session_id"], from_file["session_id"]);
    }
}

#[test]
fn json_is_read_as_a_record_an_array_or_lines_in_utf8_or_utf16() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("reports");
    let reports = [
        record("debug_report.all-variants"),
        record("edge/debug_report.u64-address"),
    ];
    let pretty = format!("\u{feff}{:#}", json!(reports)).replace('\n', "\r\n");
    let saved: [Vec<u8>; 3] = [
        json!(reports).to_string().into(),
        format!("\n{}\n\n{}", reports[0], reports[1]).into(),
        pretty.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for bytes in saved {
        fs::write(&path, bytes).unwrap();
        assert_eq!(printed(print().arg(&path)), reports);
    }
    assert_eq!(
        printed(print().arg(&path).args(["--session-id", "mine"]))[1]["session_id"],
        "mine"
    );

    let from_log = printed(print().arg(log("valgrind3.19-memcheck.xml")));
    fs::write(&path, from_log[0].to_string()).unwrap();
    assert_eq!(printed(print().arg(&path)), from_log);
}

#[test]
fn tool_output_is_found_after_json_log_lines() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("log");
    let asan = fixture_text("debug-tools/clang22-asan-uaf.txt");
    fs::write(
        &path,
        format!("{{\"level\":\"info\",\"session_id\":\"x\"}}\n{asan}"),
    )
    .unwrap();
    assert_eq!(
        printed(print().arg(&path))[0]["memory_errors"][0]["error_type"],
        "UseAfterFree"
    );
}

#[test]
fn a_bad_file_is_an_error_and_the_next_file_is_still_read() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("input");
    let report = record("debug_report.full").to_string();
    for (content, cause) in [
        (None, "No such file"),
        (Some("\n"), "it is empty"),
        (
            Some("epoch 1\n#1 of 3 done\n========= 3 passed =========\n"),
            "neither a JSON report nor",
        ),
        (Some("[]"), "it holds no reports"),
        (Some(&report[..500]), "not JSON"),
        (
            Some(&report.replace("UseAfterFree", "Oops")),
            "memory_errors[0].error_type",
        ),
        (
            Some(&fixture_text("records/pressure.full.json")),
            "missing field `session_id`",
        ),
    ] {
        if let Some(content) = content {
            fs::write(&path, content).unwrap();
        }
        let (status, stdout, stderr) =
            outcome(print().arg(&path).arg(log("clang22-tsan-race.txt")));
        assert_eq!(
            (status, stdout.lines().count(), stderr.lines().count()),
            (Some(1), 1, 1),
            "{stderr}"
        );
        assert!(
            stderr.contains(cause) && stderr.contains("/input: "),
            "{stderr}"
        );
    }
    let (status, _, stderr) = outcome(print().args(["--session-id", &"s".repeat(257)]));
    assert_eq!(status, Some(2), "{stderr}");
}

#[test]
fn json_in_another_encoding_is_refused_for_its_encoding() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("input");
    fs::write(&path, b"{\"session_id\": \"caf\xe9\"}").unwrap();
    let (status, _, stderr) = outcome(print().arg(&path));
    assert_eq!(status, Some(1), "{stderr}");
    assert!(stderr.contains("neither UTF-8 nor UTF-16"), "{stderr}");
}

#[test]
fn reports_over_the_request_limit_are_sent_in_several_requests() {
    let agent = Setup::new().start();
    let mut report = record("debug_report.minimal");
    report["stack_traces"] = json!(vec![json!({"frames": []}); 5000]);
    let path = agent.setup.path("reports.jsonl");
    fs::write(&path, format!("{report}\n{report}\n")).unwrap();
    let (status, _, stderr) = outcome(agent.client().arg("report").arg(path));
    assert_eq!(status, Some(0), "{stderr}");
    agent.expect("vramscope_debug_reports_total", 2.0);
}

#[test]
fn report_fails_without_an_agent_or_an_endpoint() {
    let (status, stdout, stderr) =
        outcome(vramscope().arg("report").arg(log("clang22-asan-oob.txt")));
    assert_eq!((status, stdout.as_str()), (Some(1), ""));
    assert!(
        stderr.contains("no agent at") && stderr.contains("OTEL_EXPORTER_OTLP_ENDPOINT"),
        "{stderr}"
    );
}

#[test]
fn without_an_agent_the_events_go_straight_to_the_endpoint() {
    for protocol in PROTOCOLS {
        let receiver = Receiver::start(protocol);
        let setup = receiver.setup_for_logs();
        let (status, stdout, stderr) =
            outcome(setup.command("report").arg(log("clang22-asan-uaf.txt")));
        assert_eq!(status, Some(0), "{stderr}");
        assert!(
            stdout.ends_with("1 error; sent to the OTLP endpoint\n"),
            "{stdout}"
        );
        let logs = receiver.logs();
        let names: Vec<_> = logs
            .iter()
            .map(|log| log.record.event_name.as_str())
            .collect();
        assert_eq!(names, [REPORT, "vramscope.debug.memory_error"]);
        assert_eq!(logs[1].text("vramscope.debug.address"), "0x7b6c3dfe0014");
    }
}

/// Runs `report` against a socket that gives these answers, and returns its status and errors.
fn answered_with(statuses: &'static [u16]) -> (Option<i32>, String) {
    let folder = TempDir::new().unwrap();
    let socket = folder.path().join("agent.sock");
    let listener = UnixListener::bind(&socket).unwrap();
    thread::spawn(move || {
        for (status, stream) in statuses.iter().zip(listener.incoming()) {
            let (mut stream, mut request) = (stream.unwrap(), Vec::new());
            while !request.ends_with(b"}\n") {
                let mut chunk = [0; 4096];
                let length = stream.read(&mut chunk).unwrap();
                assert_ne!(length, 0);
                request.extend(&chunk[..length]);
            }
            write!(
                stream,
                "HTTP/1.1 {status} X\r\n\r\n{{\"error\":\"the spool is full\"}}"
            )
            .unwrap();
        }
    });
    let mut command = vramscope();
    let (status, _, stderr) = outcome(
        command
            .args(["report", "--ingest.socket"])
            .arg(socket)
            .arg(log("gdb13-mi.txt")),
    );
    (status, stderr)
}

#[test]
fn a_503_is_retried_three_times() {
    assert_eq!(answered_with(&[503, 202]), (Some(0), String::new()));
    let (status, stderr) = answered_with(&[503, 503, 503, 503, 202]);
    assert_eq!(status, Some(1));
    assert!(stderr.contains("503: the spool is full"), "{stderr}");
}
