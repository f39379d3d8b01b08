//! Logs from real machines. The expected counts were taken with grep.

use std::fs;

use serde_json::json;

use super::{OOM_KILL, XID, add_pod, append, assert_attributes, errors, watching};
use crate::support::{Agent, Setup, sample};

fn replay(setup: Setup, name: &str) -> Agent {
    let agent = watching(setup);
    append(
        &agent.setup,
        fs::read(sample(&format!("kernel-log/{name}"))).unwrap(),
    );
    agent
}

#[test]
#[ignore = "needs VRAMSCOPE_SAMPLES"]
fn firmware_timeouts() {
    let agent = replay(Setup::new(), "xid119.log");
    let event = &agent.await_events(XID, 1)[0];
    assert_attributes(
        event,
        json!({
            "xid": 119, "vramscope.xid.count": 5, "hw.id": "GPU-00000000-0000-0000-0000-000000000001",
            "pci_bus_id": "0000:9b:00.0", "vramscope.xid.pids": [2024380, 1263500, 1240590],
        }),
    );
    assert!(
        event["body"]
            .as_str()
            .unwrap()
            .contains("seen by nvidia-smi")
    );
}

#[test]
#[ignore = "needs VRAMSCOPE_SAMPLES"]
fn no_pid_is_inferred_when_seven_processes_have_xids_at_once() {
    let agent = replay(Setup::new(), "xid13-storm.log");
    let events = agent.await_events(XID, 2);
    assert_attributes(
        &events[0],
        json!({"xid": 13, "vramscope.xid.count": 629, "process.pid": null}),
    );
    assert_eq!(
        events[1]["attributes"]["vramscope.xid.pids"]
            .as_array()
            .unwrap()
            .len(),
        7
    );
    assert_eq!(agent.expect(&errors(13), 629.0).get(&errors(43)), Some(7.0));
}

#[test]
#[ignore = "needs VRAMSCOPE_SAMPLES"]
fn xids_and_fragments_of_oom_reports() {
    let setup = Setup::new();
    add_pod(&setup);
    let agent = replay(setup, "xid-and-oom-mixed.log");
    let events = agent.await_events(XID, 2);
    assert_attributes(
        &events[0],
        json!({"xid": 13, "vramscope.xid.count": 16, "process.pid": 2924364}),
    );
    assert_attributes(&events[1], json!({"xid": 43, "vramscope.xid.count": 1}));

    let [first, second] = &agent.await_events(OOM_KILL, 2)[..] else {
        panic!("{:#?}", agent.events(OOM_KILL));
    };
    assert_attributes(
        first,
        json!({"process.pid": 123, "process.executable.name": "httpd", "user.id": "48"}),
    );
    assert_attributes(
        second,
        json!({"process.pid": 863987, "k8s.pod.name": "train-0"}),
    );
}
