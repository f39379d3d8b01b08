//! OOM kills that are seen only in the cgroups, as with the chart's defaults.

use std::fs;

use serde_json::{Value, json};

use super::kubelet::{Answer, Kubelet, devices, pod};
use super::node::{Pod, TRAIN, count_kills, gpu_uuid, process, remove, write};
use crate::kernel_log::assert_attributes;
use crate::support::standin::Scenario;
use crate::support::{Agent, Setup, write_file};

const KILL: &str = "vramscope.host.oom_kill";
const KILLS: &str = "vramscope_workload_oom_kills_total";
const LAST_KILL: &str = "vramscope_workload_last_oom_kill_timestamp_seconds";
const USAGE: &str = "vramscope_workload_memory_usage_bytes";
const WEB: Pod = Pod {
    name: "web",
    number: 2,
};

/// `train` has a process on the GPU, and `web` has none.
fn node(scenario: &Scenario) -> Setup {
    let setup = Setup::new().gpus(scenario);
    TRAIN.create(&setup);
    WEB.create(&setup);
    process(&setup, 11, "python3", &TRAIN.container_cgroup());
    setup
}

fn kills_of(pod: &Pod) -> String {
    format!("{KILLS}{{{}}}", pod.labels())
}

/// Stops the agent first, so that it emits every event that it was delaying.
fn all_kill_events(mut agent: Agent) -> Vec<Value> {
    agent.terminate();
    agent.events(KILL)
}

#[test]
fn a_kill_has_one_event_and_its_count_outlasts_the_pod() {
    let scenario = Scenario::new("gpu 0\nprocess 0 11");
    let setup = node(&scenario);
    let container = TRAIN.container_cgroup();
    let files = [
        ("memory.current", "1000\n"),
        ("memory.max", "104857600\n"),
        ("memory.oom.group", "1\n"),
    ];
    write(&setup, &container, &files);
    let agent = setup.start();
    assert!(!agent.expect(&kills_of(&TRAIN), 0.0).has(LAST_KILL));

    count_kills(&setup, &container, 1);
    count_kills(&setup, &TRAIN.cgroup(), 1);
    agent.expect(&kills_of(&TRAIN), 3.0);
    remove(&setup, &TRAIN.cgroup());
    scenario.set("gpu 0");
    let event = &agent.await_events(KILL, 1)[0];
    assert_eq!(
        event["body"],
        "The kernel killed every process in container main of pod ml/train because a memory limit was \
         reached. Its limit is 100.00 MiB."
    );
    assert_attributes(
        event,
        json!({
            "vramscope.verdict": "host_oom",
            "k8s.pod.name": "train",
            "k8s.container.name": "main",
            "vramscope.oom_kill.scope": "cgroup",
            "vramscope.oom_kill.limit_bytes": 104_857_600,
            "process.pid": null,
        }),
    );
    let scrape = agent.expect(USAGE, None);
    assert_eq!(scrape.get(KILLS), Some(3.0));
    let age = chrono::Utc::now().timestamp() as f64 - scrape.get(LAST_KILL).unwrap();
    assert!(age.abs() < 600.0, "{age}");
    assert_eq!(all_kill_events(agent).len(), 1);
}

#[test]
fn a_removed_containers_kill_is_found_in_its_pod_and_the_total_survives_a_restart() {
    let scenario = Scenario::new("gpu 0\nprocess 0 11");
    let setup = node(&scenario);
    let agent = setup.start();
    agent.expect(&kills_of(&TRAIN), 0.0);

    remove(&setup, &TRAIN.container_cgroup());
    count_kills(&setup, &TRAIN.cgroup(), 1);
    // If the agent reads between those two steps, the event names only the pod.
    count_kills(&setup, "/kubepods.slice", 1);
    assert_eq!(
        agent.await_events(KILL, 1)[0]["attributes"]["k8s.pod.name"],
        "train"
    );

    let successor = Pod { number: 9, ..TRAIN };
    successor.write_container_log(&setup);
    let id = successor.container_id();
    let second = format!("{}/cri-containerd-{id}.scope", TRAIN.cgroup());
    count_kills(&setup, &second, 1);
    count_kills(&setup, &TRAIN.cgroup(), 2);
    count_kills(&setup, "/kubepods.slice", 2);
    agent.scrape_until("both kills", |scrape| {
        let of_pod = scrape.all(&format!(r#"{KILLS}{{k8s_pod_name="train"}}"#));
        of_pod.iter().map(|series| series.value).sum::<f64>() == 6.0
    });
    assert_eq!(all_kill_events(agent).len(), 2);
}

#[test]
fn a_pods_limit_can_cause_a_kill_and_a_steps_group_kill_does_not_cover_the_job() {
    let scenario = Scenario::new("gpu 0\nprocess 0 11-12");
    let setup = node(&scenario);
    let job = "/system.slice/slurmstepd.scope/job_7";
    process(&setup, 12, "python3", &format!("{job}/step_0"));
    count_kills(&setup, job, 0);
    let agent = setup.start();
    agent.scrape_until("both workloads", |scrape| scrape.all(KILLS).len() == 2);

    write(
        &setup,
        &TRAIN.cgroup(),
        &[("memory.events", "oom 1\noom_kill 0\n")],
    );
    write(
        &setup,
        &TRAIN.container_cgroup(),
        &[("memory.events", "oom 0\noom_kill 1\n")],
    );
    let of_pod = &agent.await_events(KILL, 1)[0];
    assert_eq!(of_pod["attributes"]["vramscope.oom_kill.scope"], "cgroup");

    count_kills(&setup, job, 1);
    assert_eq!(
        agent.await_events(KILL, 2)[1]["body"],
        "The kernel killed a process in Slurm job 7 because a memory limit was reached."
    );
}

#[test]
fn a_pod_that_dies_before_it_is_known_to_have_a_gpu_has_its_event() {
    let scenario = Scenario::new("gpu 0\nprocess 0 11");
    let setup = node(&scenario);
    let agent = setup.start();
    agent.expect(&kills_of(&TRAIN), 0.0);

    // Only the host's count triggers the read here, as under cgroup v1.
    count_kills(&setup, &WEB.container_cgroup(), 1);
    count_kills(&setup, &TRAIN.container_cgroup(), 1);
    write_file(setup.path("proc/vmstat"), "oom_kill 6\n");
    agent.await_events(KILL, 1);
    assert!(!agent.scrape().has(&kills_of(&WEB)));

    remove(&setup, &WEB.cgroup());
    let holders = [pod("web", &devices("nvidia.com/gpu", &[&gpu_uuid(0)]))];
    let _kubelet = Kubelet::start(&setup.path("kubelet.sock"), Answer::pods(&holders));
    agent.expect(&kills_of(&WEB), 3.0);
    assert_eq!(
        all_kill_events(agent)[1]["attributes"]["k8s.pod.name"],
        "web"
    );
}

#[test]
fn kills_before_the_start_in_a_sidecar_or_without_a_gpu_have_no_event() {
    let scenario = Scenario::new("gpu 0\nprocess 0 11");
    let setup = node(&scenario);
    count_kills(&setup, &TRAIN.container_cgroup(), 1);
    count_kills(&setup, &TRAIN.cgroup(), 1);
    let agent = setup.start();
    agent.expect(&kills_of(&TRAIN), 3.0);

    let id = "c".repeat(64);
    fs::write(
        setup.path(&format!("containers/train_ml_proxy-{id}.log")),
        "",
    )
    .unwrap();
    count_kills(
        &setup,
        &format!("{}/cri-containerd-{id}.scope", TRAIN.cgroup()),
        1,
    );
    count_kills(&setup, &TRAIN.cgroup(), 2);
    count_kills(&setup, &WEB.container_cgroup(), 1);
    count_kills(&setup, "/kubepods.slice", 3);
    // Two changes of the usage prove that a whole read began after the kills were written.
    for usage in [1, 2] {
        write(
            &setup,
            &TRAIN.container_cgroup(),
            &[("memory.current", &usage.to_string())],
        );
        agent.expect(USAGE, f64::from(usage));
    }
    let scrape = agent.scrape();
    assert_eq!(
        (scrape.get(KILLS), scrape.has(LAST_KILL)),
        (Some(3.0), false)
    );
    assert_eq!(all_kill_events(agent), [] as [Value; 0]);
}

#[test]
fn with_the_kernel_log_only_its_events_are_sent_and_the_first_has_the_verdict() {
    let scenario = Scenario::new("gpu 0\nprocess 0 11");
    let setup = node(&scenario);
    let agent = setup.start();
    agent.expect(&kills_of(&TRAIN), 0.0);

    let cgroup = TRAIN.container_cgroup();
    let killed =
        |pid| format!("Memory cgroup out of memory: Killed process {pid} (python3) anon-rss:8kB");
    let lines = [
        format!(
            "oom-kill:constraint=CONSTRAINT_MEMCG,task_memcg={cgroup},task=python3,pid=11,uid=0"
        ),
        killed(11),
        format!("Tasks in {cgroup} are going to be killed due to memory.oom.group set"),
        killed(12),
    ];
    write_file(setup.path("kmsg"), lines.join("\n") + "\n");
    agent.await_events(KILL, 2);
    count_kills(&setup, &cgroup, 1);
    agent.expect(&kills_of(&TRAIN), 3.0);
    let verdicts: Vec<_> = (all_kill_events(agent).iter())
        .map(|event| event["attributes"]["vramscope.verdict"].clone())
        .collect();
    assert_eq!(verdicts, [json!("host_oom"), Value::Null]);
}
