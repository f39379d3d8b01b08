//! GPU workloads' host memory, from their own cgroups.

use std::fs;

use super::kubelet::{Answer, Kubelet, devices, pod};
use super::node::{Pod, TRAIN, gpu_uuid, process, write};
use crate::support::standin::Scenario;
use crate::support::{Scrape, Setup, make_unreadable, outcome};

const USAGE: &str = "vramscope_workload_memory_usage_bytes";
const KILLS: &str = "vramscope_workload_oom_kills_total";
const IDLE: Pod = Pod {
    name: "idle",
    number: 2,
};
const WEB: Pod = Pod {
    name: "web",
    number: 3,
};
const STALLS: &str = "some avg10=12.50 avg60=0.00 avg300=0.00 total=2500000\n\
                      full avg10=1.00 avg60=0.00 avg300=0.00 total=500000\n";

/// The pod uses 1100 bytes: 1000 in its container and 100 in its sandbox.
fn write_pod(setup: &Setup, pod: &Pod) {
    let sandbox = format!("{}/cri-containerd-{:f>64}.scope", pod.cgroup(), pod.number);
    write(setup, &pod.cgroup(), &[("memory.current", "1100\n")]);
    write(
        setup,
        &pod.container_cgroup(),
        &[("memory.current", "1000\n"), ("memory.max", "max\n")],
    );
    write(setup, &sandbox, &[("memory.current", "100\n")]);
}

/// Every series of the workload, without the prefix `vramscope_workload_`.
fn figures(scrape: &Scrape, label: &str, value: &str) -> Vec<String> {
    let mut figures: Vec<String> = (scrape.series.iter())
        .filter(|series| series.labels.get(label).is_some_and(|found| found == value))
        .filter(|series| !series.name.starts_with("vramscope_workload_gpu_"))
        .filter_map(|series| {
            let name = series.name.strip_prefix("vramscope_workload_")?;
            let stall = ["resource", "scope"]
                .iter()
                .filter_map(|&label| series.labels.get(label));
            let stall: String = stall.map(|word| format!(" {word}")).collect();
            Some(format!("{name}{stall} {}", series.value))
        })
        .collect();
    figures.sort();
    figures
}

#[test]
fn v2_gives_the_figures_of_containers_that_use_or_hold_a_gpu() {
    let scenario = Scenario::new("gpu 0-1\nprocess 0-1 11-12");
    let setup = Setup::new().gpus(&scenario);
    for pod in [TRAIN, IDLE, WEB] {
        pod.write_logs(&setup);
        write_pod(&setup, &pod);
    }
    // The second process's path is as a private cgroup namespace shows it.
    let cgroup = TRAIN.container_cgroup();
    process(&setup, 11, "python3", &cgroup);
    process(
        &setup,
        12,
        "python3",
        &cgroup.replace("/kubepods.slice/kubepods-burstable.slice", "/../.."),
    );
    let files = [
        ("memory.max", "4096\n"),
        (
            "memory.stat",
            "anon 600\ninactive_file 300\nactive_file 100\n",
        ),
        (
            "memory.events",
            "max 9\noom 3\noom_kill 2\noom_group_kill 1\n",
        ),
        ("memory.pressure", STALLS),
    ];
    write(&setup, &cgroup, &files);
    let holders = [
        pod("idle", &devices("nvidia.com/gpu", &[&gpu_uuid(1)])),
        pod("web", &[]),
    ];
    let _kubelet = Kubelet::start(&setup.path("kubelet.sock"), Answer::pods(&holders));

    let scrape = setup.once();
    assert_eq!(
        figures(&scrape, "k8s_pod_name", "train"),
        [
            "memory_limit_bytes 4096",
            "memory_usage_bytes 1000",
            "memory_working_set_bytes 700",
            "oom_kills_total 2",
            "stall_recent_ratio memory full 0.01",
            "stall_recent_ratio memory some 0.125",
            "stall_seconds_total memory full 0.5",
            "stall_seconds_total memory some 2.5",
        ]
    );
    assert_eq!(
        figures(&scrape, "k8s_pod_name", "idle"),
        ["memory_usage_bytes 1000"]
    );
    assert_eq!(scrape.all(USAGE).len(), 2);
}

#[test]
fn a_pod_replaces_its_unnamed_containers_and_no_memory_counts_twice() {
    let scenario = Scenario::new("gpu 0\nprocess 0 11-12");
    let setup = Setup::new().gpus(&scenario);
    TRAIN.write_logs(&setup);
    IDLE.write_pod_log(&setup);
    write_pod(&setup, &TRAIN);
    write_pod(&setup, &IDLE);
    process(&setup, 11, "python3", &TRAIN.container_cgroup());
    process(
        &setup,
        12,
        "python3",
        &format!("{}/crio-{:e>64}.scope", TRAIN.cgroup(), 1),
    );
    let holders = [pod("idle", &devices("nvidia.com/gpu", &[&gpu_uuid(0)]))];
    let _kubelet = Kubelet::start(&setup.path("kubelet.sock"), Answer::pods(&holders));

    let scrape = setup.once();
    for pod in ["train", "idle"] {
        assert_eq!(
            figures(&scrape, "k8s_pod_name", pod),
            ["memory_usage_bytes 1100"]
        );
    }
    assert_eq!(
        scrape
            .all(&format!(r#"{USAGE}{{k8s_container_name=""}}"#))
            .len(),
        2
    );
}

#[test]
fn v1_gives_the_figures_of_jobs_and_containers_and_keeps_the_kills_of_finished_steps() {
    let scenario = Scenario::new("gpu 0\nprocess 0 11-12");
    let setup = Setup::new().gpus(&scenario);
    let (job, id) = ("/slurm/uid_1000/job_4711", "ab".repeat(32));
    process(&setup, 11, "lmp", &format!("{job}/step_1"));
    process(&setup, 12, "python3", &format!("/docker/{id}"));
    let kills = |count| format!("oom_kill_disable 0\nunder_oom 0\noom_kill {count}\n");
    let files = [
        ("memory.usage_in_bytes", "1000\n"),
        ("memory.limit_in_bytes", "4096\n"),
        ("memory.stat", "inactive_file 0\ntotal_inactive_file 300\n"),
        ("memory.oom_control", &kills(0)),
        ("step_0/memory.oom_control", &kills(2)),
        ("step_1/memory.oom_control", &kills(0)),
    ];
    write(&setup, &format!("/memory{job}"), &files);
    let files = [
        ("memory.usage_in_bytes", "50\n"),
        ("memory.limit_in_bytes", "9223372036854771712\n"),
    ];
    write(&setup, &format!("/memory/docker/{id}"), &files);
    write(
        &setup,
        &format!("/unified/docker/{id}"),
        &[("io.pressure", STALLS.lines().next().unwrap())],
    );

    let agent = setup.start();
    let scrape = agent.scrape_until("both workloads", |scrape| scrape.all(USAGE).len() == 2);
    assert_eq!(
        figures(&scrape, "slurm_job_id", "4711"),
        [
            "memory_limit_bytes 4096",
            "memory_usage_bytes 1000",
            "memory_working_set_bytes 700",
            "oom_kills_total 2"
        ]
    );
    assert_eq!(
        figures(&scrape, "container_id", &id),
        [
            "memory_usage_bytes 50",
            "stall_recent_ratio io some 0.125",
            "stall_seconds_total io some 2.5"
        ]
    );

    fs::remove_dir_all(setup.path(&format!("sys/fs/cgroup/memory{job}/step_0"))).unwrap();
    write(
        &setup,
        &format!("/memory{job}"),
        &[("step_1/memory.oom_control", &kills(1))],
    );
    agent.expect(KILLS, 3.0);
}

#[test]
fn a_restarted_container_is_followed_and_one_that_left_the_gpu_is_dropped() {
    let scenario = Scenario::new("gpu 0\nprocess 0 11");
    let setup = Setup::new().gpus(&scenario);
    TRAIN.write_logs(&setup);
    write_pod(&setup, &TRAIN);
    process(&setup, 11, "python3", &TRAIN.container_cgroup());
    let agent = setup.start();
    let usage = format!("{USAGE}{{{}}}", TRAIN.labels());
    agent.expect(&usage, 1000.0);

    fs::remove_dir_all(setup.path(&format!("sys/fs/cgroup{}", TRAIN.container_cgroup()))).unwrap();
    agent.expect(&usage, None);
    let successor = Pod { number: 9, ..TRAIN };
    successor.write_container_log(&setup);
    let cgroup = format!(
        "{}/cri-containerd-{}.scope",
        TRAIN.cgroup(),
        successor.container_id()
    );
    write(&setup, &cgroup, &[("memory.current", "7\n")]);
    agent.expect(&usage, 7.0);

    scenario.append("process 0 11 gone");
    agent.expect(USAGE, None);
}

#[test]
fn doctor_says_when_the_tree_is_not_the_hosts() {
    let scenario = Scenario::new("gpu 0\nprocess 0 11");
    let setup = Setup::new().gpus(&scenario);
    TRAIN.write_logs(&setup);
    process(&setup, 11, "python3", &TRAIN.container_cgroup());
    write(&setup, "", &[("memory.current", "1000\n")]);
    assert!(!setup.once().has(USAGE));
    let report = outcome(&mut setup.command("doctor")).1;
    assert!(report.contains("no GPU workload's cgroup"), "{report}");
}

#[test]
fn the_source_is_down_where_it_sees_only_its_own_container() {
    let setup = Setup::new();
    let up = r#"vramscope_source_up{source="cgroups"}"#;
    write(&setup, "", &[("memory.current", "1000\n")]);
    assert_eq!(setup.once().get(up), Some(0.0));
    let report = outcome(&mut setup.command("doctor")).1;
    assert!(
        report.contains("cgroups  absent") && report.contains("features.workloadMemory"),
        "{report}"
    );

    // A node that is itself a container, as with kind, has its workloads below that.
    write(&setup, "/kubepods.slice", &[("memory.current", "900\n")]);
    assert_eq!(setup.once().get(up), Some(1.0));
}

#[test]
fn doctor_says_why_a_slurm_job_has_no_id() {
    let scenario = Scenario::new("gpu 0\nprocess 0 11");
    let setup = Setup::new().gpus(&scenario);
    write(&setup, "/system.slice", &[("memory.current", "1000\n")]);
    for (cgroup, is_untraced) in [
        ("slurmd.service", true),
        ("slurmstepd.scope/system", true),
        ("slurmstepd.scope/s5K1KKYAYG5D00/step_0/user/task_0", false),
        ("slurmstepd.scope/job_4711/step_0/user/task_0", false),
        ("ollama.service", false),
    ] {
        process(&setup, 11, "python3", &format!("/system.slice/{cgroup}"));
        let report = outcome(&mut setup.command("doctor")).1;
        assert_eq!(
            report.contains("proctrack/cgroup"),
            is_untraced,
            "{cgroup}: {report}"
        );
    }
}

#[test]
fn v1_has_no_count_of_kills_while_a_step_cannot_be_read() {
    let scenario = Scenario::new("gpu 0\nprocess 0 11");
    let setup = Setup::new().gpus(&scenario);
    process(&setup, 11, "lmp", "/slurm/uid_1000/job_4711/step_0");
    let job = "/memory/slurm/uid_1000/job_4711";
    let files = [
        ("memory.usage_in_bytes", "1000\n"),
        ("memory.oom_control", "oom_kill 0\n"),
        ("step_0/memory.oom_control", "oom_kill 2\n"),
    ];
    write(&setup, job, &files);
    assert_eq!(setup.once().get(KILLS), Some(2.0));

    make_unreadable(setup.path(&format!("sys/fs/cgroup{job}/step_0/memory.oom_control")));
    let scrape = setup.once();
    assert_eq!((scrape.get(USAGE), scrape.get(KILLS)), (Some(1000.0), None));
}

#[test]
fn v1_keeps_the_kills_of_a_job_that_leaves_the_gpu_between_steps() {
    let scenario = Scenario::new("gpu 0\nprocess 0 11");
    let setup = Setup::new().gpus(&scenario);
    process(&setup, 11, "lmp", "/slurm/uid_1000/job_4711/step_0");
    process(&setup, 12, "lmp", "/slurm/uid_1000/job_4711/step_1");
    let job = "/memory/slurm/uid_1000/job_4711";
    let files = [
        ("memory.oom_control", "oom_kill 0\n"),
        ("step_0/memory.oom_control", "oom_kill 2\n"),
    ];
    write(&setup, job, &files);
    let agent = setup.start();
    agent.expect(KILLS, 2.0);

    scenario.set("gpu 0");
    fs::remove_dir_all(setup.path(&format!("sys/fs/cgroup{job}/step_0"))).unwrap();
    agent.scrape_until("the job to go", |scrape| !scrape.has(KILLS));
    scenario.set("gpu 0\nprocess 0 12");
    let scrape = agent.scrape_until("the job to return", |scrape| scrape.has(KILLS));
    assert_eq!(scrape.get(KILLS), Some(2.0));
}
