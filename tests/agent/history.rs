//! The last hour of each GPU: `/v1/history`, and what a verdict says of it.

use serde_json::json;

use crate::support::standin::Scenario;
use crate::support::{Agent, Setup};
use crate::workloads::node::{Pod, gpu_uuid, process};

const GIB: u64 = 1 << 30;

fn start(scenario: &Scenario) -> Agent {
    let setup = Setup::new().gpus(scenario);
    let eval = Pod {
        name: "eval-0",
        number: 1,
    };
    eval.write_logs(&setup);
    process(&setup, 4242, "python", &eval.container_cgroup());
    setup.start()
}

#[test]
fn a_process_that_has_ended_is_still_in_the_history() {
    let scenario =
        Scenario::new("gpu 0 memory_used=41GiB utilization=70\nprocess 0 4242 memory=40GiB");
    let agent = start(&scenario);
    agent.await_history(1, |sample| sample["largest"][0].is_array());
    scenario.set("gpu 0 memory_used=1GiB utilization=0");
    agent.await_history(1, |sample| sample["largest"] == json!([]));

    let history = agent.ask("/v1/history?since=1h&step=1h").json();
    let gpu = &history["gpus"][0];
    assert_eq!(
        (&history["version"], &gpu["hw_id"]),
        (&json!(1), &json!(gpu_uuid(0)))
    );
    assert_eq!(gpu["samples"].as_array().unwrap().len(), 1);
    assert_eq!(gpu["samples"][0]["memory_used_bytes"], 41 * GIB);
    assert_eq!(gpu["samples"][0]["largest"], json!([[0, 40 * GIB]]));
    assert_eq!(gpu["processes"][0]["k8s_pod_name"], "eval-0");
    assert_eq!(agent.get("/v1/history").status, 404);
    let refused = agent.ask("/v1/history?since=10");
    assert!(refused.status == 400 && refused.text().contains("since must be a time"));
}

#[test]
fn a_verdict_names_the_neighbour_that_has_just_grown() {
    let scenario = Scenario::new("gpu 0 model=h100 memory_used=39GiB\nprocess 0 4242 memory=2GiB");
    let agent = start(&scenario);
    let summary = || {
        let record = json!({
            "request_bytes": 4 * GIB, "reserved_bytes": 36 * GIB, "active_bytes": 36 * GIB,
            "device_total_bytes": 80 * GIB, "device_free_bytes": GIB, "pid": std::process::id(),
        });
        let reply = agent.post(&format!("/v1/ooms?gpu={}", gpu_uuid(0)), record.to_string());
        reply.json()["explanations"][0]["summary"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    agent.await_history(1, |sample| sample["largest"][0].is_array());
    assert!(!summary().contains(" took "));
    scenario.append("gpu 0 memory_used=78GiB\nprocess 0 4242 memory=42GiB");
    agent.await_history(1, |sample| sample["largest"][0][1] == 42 * GIB);
    let summary = summary();
    assert!(
        summary.contains("Process 4242 of pod ml/eval-0 took 40.00 GiB in the "),
        "{summary}"
    );
    let events = agent.await_events("vramscope.pool.oom", 2);
    assert!(
        events[1]["body"]
            .as_str()
            .unwrap()
            .contains(" took 40.00 GiB")
    );
}
