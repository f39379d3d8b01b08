//! The records that a workload has pushed are dropped when it ends.

use std::fs;
use std::net::TcpStream;
use std::sync::atomic::{AtomicU32, Ordering};

use super::node::{Pod, TRAIN, process, remove};
use crate::support::{Agent, Setup, eventually, fixture_text, http};

const LEVEL: &str = "vramscope_pressure_level";

fn setup() -> Setup {
    (Setup::new().arg("--ingest.ttl=1h")).arg("--ingest.listen-address=127.0.0.1:0")
}

fn create(setup: &Setup, cgroup: &str) {
    fs::create_dir_all(setup.path(&format!("sys/fs/cgroup{cgroup}"))).unwrap();
}

fn push_over_tcp(agent: &Agent, query: &str) {
    let stream = TcpStream::connect(agent.logged_address("over TCP on ").unwrap()).unwrap();
    let (request, body) = (
        format!("POST /v1/pressure?{query}"),
        fixture_text("records/pressure.full.json"),
    );
    let answer = http::send(stream, &request, &[], body.as_bytes());
    assert_eq!(answer.unwrap().status, 202);
}

/// Returns once the agent has checked the cgroups. Short jobs are started and ended until the agent
/// drops the records of one.
fn await_cgroup_check(agent: &Agent) {
    static NEXT_JOB: AtomicU32 = AtomicU32::new(1000);
    let (mut jobs, cgroup) = (Vec::new(), |job| format!("/slurm/uid_0/job_{job}"));
    eventually("a short job's series to go", || {
        if let Some(&job) = jobs.last() {
            remove(&agent.setup, &cgroup(job));
        }
        let job = NEXT_JOB.fetch_add(1, Ordering::Relaxed);
        jobs.push(job);
        create(&agent.setup, &cgroup(job));
        push_over_tcp(agent, &format!("slurm_job_id={job}"));
        let scrape = agent.scrape();
        (jobs.iter()).find(|job| !scrape.has(&format!(r#"{LEVEL}{{slurm_job_id="{job}"}}"#)))?;
        Some(())
    });
}

#[test]
fn a_containers_records_survive_its_restart_and_are_dropped_when_it_ends() {
    let setup = setup();
    TRAIN.write_logs(&setup);
    let first = TRAIN.container_cgroup();
    create(&setup, &first);
    process(&setup, std::process::id(), "python3", &first);
    let agent = setup.start();
    agent.push("/v1/pressure", fixture_text("records/pressure.full.json"));
    await_cgroup_check(&agent);

    let successor = Pod { number: 9, ..TRAIN };
    successor.write_container_log(&setup);
    let id = successor.container_id();
    let second = format!("{}/cri-containerd-{id}.scope", TRAIN.cgroup());
    create(&setup, &second);
    remove(&setup, &first);
    await_cgroup_check(&agent);
    let series = format!("{LEVEL}{{{}}}", TRAIN.labels());
    assert!(agent.scrape().has(&series));

    // The pod's own cgroup stays, as it does while a sidecar runs.
    remove(&setup, &second);
    agent.expect(&series, None);
}

#[test]
fn records_of_a_pod_named_in_the_query_end_with_it_unless_it_was_never_found() {
    let setup = setup();
    TRAIN.write_pod_log(&setup);
    create(&setup, &TRAIN.container_cgroup());
    let agent = setup.start();
    for pod in ["train", "elsewhere"] {
        let query = format!("k8s_namespace_name=ml&k8s_pod_name={pod}&k8s_container_name=main");
        push_over_tcp(&agent, &query);
    }
    push_over_tcp(&agent, "source=nameless");
    await_cgroup_check(&agent);
    let series = format!("{LEVEL}{{{}}}", TRAIN.labels());
    assert!(agent.scrape().has(&series));

    remove(&setup, &TRAIN.cgroup());
    let scrape = agent.expect(&series, None);
    assert!(scrape.has(&format!(r#"{LEVEL}{{k8s_pod_name="elsewhere"}}"#)));
    assert!(scrape.has(&format!(r#"{LEVEL}{{source="nameless"}}"#)));
}
