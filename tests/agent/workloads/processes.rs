//! GPU processes and socket peers, traced through their cgroups.

use std::fs;
use std::os::unix::fs::symlink;

use super::node::{Pod, TRAIN, process};
use crate::support::standin::Scenario;
use crate::support::{Setup, fixture_text, outcome};

const MEMORY: &str = "vramscope_process_gpu_memory_bytes";
const GIB: f64 = (1 << 30) as f64;
const SERVE: Pod = Pod {
    name: "serve",
    number: 2,
};

#[test]
fn workloads_that_share_a_gpu_each_show_their_own_memory_without_a_kubelet() {
    let scenario = Scenario::new(
        "gpu 0 memory_used=20GiB\nprocess 0 11 memory=1GiB\nprocess 0 12 memory=2GiB\nprocess 0 13 memory=3GiB\n\
         process 0 14 memory=4GiB\nprocess 0 15 memory=5GiB",
    );
    let setup = Setup::new().gpus(&scenario);
    for (pid, pod) in [(11, TRAIN), (12, SERVE)] {
        pod.write_logs(&setup);
        process(&setup, pid, "python3", &pod.container_cgroup());
    }
    let id = "ab".repeat(32);
    process(
        &setup,
        13,
        "a\"b\\\u{1b}[2J",
        &format!("/system.slice/docker-{id}.scope"),
    );
    process(
        &setup,
        14,
        "lmp",
        "/system.slice/slurmstepd.scope/job_4711/step_0/user/task_0",
    );

    let scrape = setup.once();
    for (labels, gib) in [
        (
            TRAIN.labels() + r#",process_executable_name="python3""#,
            1.0,
        ),
        (SERVE.labels(), 2.0),
        (
            format!(r#"container_id="{id}",process_executable_name="a\"b\\ [2J""#),
            3.0,
        ),
        (r#"slurm_job_id="4711",k8s_pod_name="""#.into(), 4.0),
        (r#"process_pid="15",process_executable_name="""#.into(), 5.0),
    ] {
        assert_eq!(
            scrape.get(&format!("{MEMORY}{{{labels}}}")),
            Some(gib * GIB),
            "{labels}"
        );
    }
}

#[test]
fn names_fill_in_as_the_logs_appear_and_a_reused_pid_inherits_none() {
    let scenario = Scenario::new("gpu 0\nprocess 0 11 memory=1GiB");
    let setup = Setup::new().gpus(&scenario);
    process(&setup, 11, "python3", &TRAIN.container_cgroup());
    let agent = setup.start();
    let expect = |labels: &str| agent.expect(&format!("{MEMORY}{{{labels}}}"), GIB);
    expect(r#"process_executable_name="python3",k8s_pod_name="",container_id="""#);
    TRAIN.write_pod_log(&setup);
    expect(r#"k8s_pod_name="train",k8s_container_name="""#);
    TRAIN.write_container_log(&setup);
    expect(&TRAIN.labels());

    fs::remove_dir_all(setup.path("proc/11")).unwrap();
    process(&setup, 11, "blender", "/user.slice");
    expect(r#"process_executable_name="blender",k8s_pod_name="""#);
    agent.scrape_until("the pod to go", |scrape| !scrape.text.contains("train"));
    // The pod did not end when its container got a name.
    let ends = agent.await_events("vramscope.workload.end", 1);
    assert_eq!(ends[0]["attributes"]["k8s.container.name"], "main");
}

#[test]
fn a_socket_peer_is_traced_to_its_pod() {
    let setup = Setup::new();
    TRAIN.write_logs(&setup);
    process(
        &setup,
        std::process::id(),
        "python3",
        &TRAIN.container_cgroup(),
    );
    let agent = setup.start();
    agent.push("/v1/pressure", fixture_text("records/pressure.full.json"));
    let series = format!("vramscope_pressure_level{{{}}}", TRAIN.labels());
    agent.scrape_until("the pod's record", |scrape| scrape.has(&series));
}

#[test]
fn outside_the_hosts_pid_namespace_gpu_processes_stay_nameless_and_doctor_says_why() {
    let scenario = Scenario::new("gpu 0\nprocess 0 11 memory=1GiB");
    let setup = Setup::new().gpus(&scenario);
    process(&setup, 11, "bystander", "/");
    fs::create_dir_all(setup.path("sys/fs/cgroup")).unwrap();
    fs::create_dir_all(setup.path("proc/self/ns")).unwrap();
    symlink("pid:[4026532999]", setup.path("proc/self/ns/pid")).unwrap();

    let scrape = setup.once();
    assert_eq!(
        scrape.get(&format!(r#"{MEMORY}{{process_executable_name=""}}"#)),
        Some(GIB)
    );
    let report = outcome(&mut setup.command("doctor")).1;
    assert!(report.contains("hostPID"), "{report}");
}
