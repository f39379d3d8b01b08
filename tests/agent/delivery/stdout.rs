//! Events without an OTLP endpoint.

use std::io::{self, BufRead, BufReader};

use serde_json::{Value, json};

use super::{await_event_counts, dropped, send};
use crate::otlp::report;
use crate::support::Setup;

#[test]
fn an_event_is_one_line_with_the_five_keys() {
    let agent = Setup::new().start();
    send(&agent, "line\nbreak");
    let event = agent.await_events("vramscope.debug.report", 1).remove(0);
    let mut keys: Vec<_> = event.as_object().unwrap().keys().collect();
    keys.sort();
    assert_eq!(
        keys,
        ["attributes", "body", "event_name", "severity", "time"]
    );
    assert_eq!(
        event["attributes"]["log.record.uid"]
            .as_str()
            .unwrap()
            .len(),
        36
    );
    assert!(!await_event_counts(&agent, [1, 0, 0]).has("vramscope_spool_limit_bytes"));
}

#[test]
fn a_closed_output_refuses_the_report_and_counts_the_drop() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let setup = Setup::new();
    let mut agent = setup.start_command(setup.command("serve"), writer);
    let response = agent.post("/v1/reports", report("a").to_string());
    assert!(
        response.status == 503 && response.text().contains("standard output"),
        "{}",
        response.text()
    );
    assert_eq!(
        dropped(&await_event_counts(&agent, [0, 0, 1]), "write_failed"),
        1.0
    );
    assert!(agent.terminate().success());
}

#[test]
fn a_blocked_output_refuses_reports_and_blocks_nothing_else() {
    let (reader, writer) = io::pipe().unwrap();
    let setup = Setup::new();
    let mut agent = setup.start_command(setup.command("serve"), writer);
    // More than a pipe holds.
    let many = json!(vec![report("waits"); 4000]).to_string();
    agent.push("/v1/reports", &many);
    assert_eq!(agent.post("/v1/reports", &many).status, 503);
    await_event_counts(&agent, [0, 4000, 0]);

    let mut lines = BufReader::new(reader).lines();
    for line in lines.by_ref().take(4000) {
        let event: Value = serde_json::from_str(&line.unwrap()).unwrap();
        assert_eq!(event["attributes"]["session.id"], "waits");
    }
    await_event_counts(&agent, [4000, 0, 0]);
    agent.push("/v1/reports", &many);
    assert!(agent.terminate().success());
}
