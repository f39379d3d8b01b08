//! Shares, the usage counters, a workload's end, and `run --summary`.

use rustix::process::Signal;

use super::kubelet::{Answer, Kubelet, devices, pod};
use super::node::{Pod, TRAIN, gpu_uuid, process};
use crate::support::standin::Scenario;
use crate::support::{Agent, Scrape, Setup, outcome};

const SHARE: &str = "vramscope_gpu_allocation_share_ratio";
const GPU_BUSY: &str = "vramscope_gpu_busy_seconds_total";
const ALLOCATED: &str = "vramscope_workload_gpu_allocated_seconds_total";
const BUSY: &str = "vramscope_workload_gpu_busy_seconds_total";
const IDLE: &str = "vramscope_workload_gpu_idle_seconds_total";
const ENERGY: &str = "vramscope_workload_gpu_energy_joules_total";
const END: &str = "vramscope.workload.end";
const EVAL: Pod = Pod {
    name: "eval",
    number: 2,
};

fn holder(name: &str, ids: &[&str]) -> Vec<u8> {
    pod(name, &devices("nvidia.com/gpu", ids))
}

fn of_pod(scrape: &Scrape, family: &str, name: &str) -> Option<f64> {
    scrape.get(&format!(r#"{family}{{k8s_pod_name="{name}"}}"#))
}

/// How each family of each pod has risen while the first pod held GPUs for a second or more.
fn rises(agent: &Agent, first: &str) -> impl Fn(&str, &str) -> Option<f64> + use<> {
    let held = |scrape: &Scrape| of_pod(scrape, ALLOCATED, first);
    let before = agent.scrape_until("usage", |scrape| held(scrape) > Some(0.3));
    let later = held(&before).map(|held| held + 1.0);
    let after = agent.scrape_until("more usage", |scrape| held(scrape) > later);
    move |family, name| Some(of_pod(&after, family, name)? - of_pod(&before, family, name)?)
}

#[track_caller]
fn assert_ratio(part: Option<f64>, whole: Option<f64>, expected: f64) {
    let ratio = part.unwrap() / whole.unwrap();
    assert!(
        (ratio / expected - 1.0).abs() < 1e-6,
        "{ratio} is not {expected}"
    );
}

#[test]
fn busy_time_counts_the_samples_between_scrapes() {
    let scenario = Scenario::new("gpu 0 model=l40s utilization=0");
    let agent = Setup::new().gpus(&scenario).start();
    agent.expect(GPU_BUSY, 0.0);
    scenario.append("gpu 0 utilization=100");
    crate::support::eventually("a busy sample", || {
        let history = agent.ask("/v1/history").json();
        let mut samples = history["gpus"][0]["samples"].as_array()?.iter();
        samples
            .any(|sample| sample["utilization"] == 1.0)
            .then_some(())
    });
    scenario.append("gpu 0 utilization=0");
    let idle = agent.expect(r#"hw_gpu_utilization_ratio{hw_gpu_task="general"}"#, 0.0);
    assert!(idle.get(GPU_BUSY) > Some(0.0));
    scenario.append("gpu 0 utilization=NOT_SUPPORTED");
    agent.expect(GPU_BUSY, None);
}

#[test]
fn time_sliced_pods_have_equal_shares_and_work_follows_their_processes() {
    let scenario = Scenario::new(
        "gpu 0 model=l40s utilization=80\nprocess 0 11 memory=1GiB sm=60\nprocess 0 12 memory=1GiB sm=20",
    );
    let setup = Setup::new().gpus(&scenario);
    for (pid, pod) in [(11, TRAIN), (12, EVAL)] {
        pod.write_logs(&setup);
        process(&setup, pid, "python", &pod.container_cgroup());
    }
    let names = ["train", "eval", "idle-0", "idle-1"];
    let pods = (0..)
        .zip(names)
        .map(|(n, name)| holder(name, &[&format!("{}::{n}", gpu_uuid(0))]));
    let _kubelet = Kubelet::start(
        &setup.path("kubelet.sock"),
        Answer::pods(&Vec::from_iter(pods)),
    );
    let agent = setup.start();
    let rise = rises(&agent, "train");
    let scrape = agent.scrape();
    assert_eq!(
        names.map(|name| of_pod(&scrape, SHARE, name)),
        [Some(0.25); 4]
    );
    let held = rise(ALLOCATED, "train");
    assert_ratio(rise(BUSY, "train"), held, 0.6 / 0.25);
    assert_ratio(rise(BUSY, "eval"), held, 0.2 / 0.25);
    assert_ratio(rise(ENERGY, "train"), rise(ENERGY, "eval"), 3.0);
    assert_eq!([rise(BUSY, "idle-0"), rise(IDLE, "train")], [Some(0.0); 2]);
    assert_ratio(
        names.iter().map(|name| rise(IDLE, name)).sum(),
        held,
        0.2 / 0.25,
    );
}

#[test]
fn without_figures_by_process_a_shared_gpu_has_only_allocated_time() {
    let scenario = Scenario::new("gpu 0 model=l40s utilization=80");
    let setup = Setup::new().gpus(&scenario);
    let pods = ["a", "b"].map(|name| holder(name, &[&gpu_uuid(0)]));
    let _kubelet = Kubelet::start(&setup.path("kubelet.sock"), Answer::pods(&pods));
    let agent = setup.start();
    let scrape = agent.scrape_until("usage", |it| of_pod(it, ALLOCATED, "a") > Some(0.2));
    assert_eq!(
        [BUSY, IDLE, ENERGY].map(|family| scrape.has(family)),
        [false; 3]
    );
}

#[test]
fn a_mig_instance_counts_by_its_slices() {
    let scenario = Scenario::new(
        "gpu 0 model=h100\nmig 0 0 profile=3g.40gb gpm_graphics=50\nmig 0 1 profile=1g.10gb gpm_graphics=0",
    );
    let setup = Setup::new().gpus(&scenario);
    let listed = setup.once();
    let id = |profile| {
        let selector = format!(r#"vramscope_mig_info{{mig_profile="{profile}"}}"#);
        listed.all(&selector)[0].labels["mig_id"].clone()
    };
    let pods = [
        holder("large", &[&id("3g.40gb")]),
        holder("small", &[&id("1g.10gb")]),
    ];
    let _kubelet = Kubelet::start(&setup.path("kubelet.sock"), Answer::pods(&pods));
    let agent = setup.start();
    let scrape = agent.scrape_until("busy time", |it| of_pod(it, BUSY, "large").is_some());
    assert_eq!(
        ["large", "small"].map(|it| of_pod(&scrape, SHARE, it)),
        [Some(3.0 / 7.0), Some(1.0 / 7.0)]
    );
    let rise = rises(&agent, "large");
    assert_ratio(rise(BUSY, "large"), rise(ALLOCATED, "large"), 0.5);
    assert_ratio(rise(IDLE, "small"), rise(ALLOCATED, "small"), 1.0);
    assert_ratio(rise(ENERGY, "large"), rise(ENERGY, "small"), 3.0);
}

#[test]
fn a_pod_that_no_scrape_saw_ends_with_one_event_that_has_its_totals() {
    let scenario = Scenario::new("gpu 0-1 model=h100 utilization=50");
    let setup = Setup::new().gpus(&scenario);
    TRAIN.write_logs(&setup);
    process(&setup, 11, "python", &TRAIN.container_cgroup());
    let kubelet = Kubelet::start(&setup.path("kubelet.sock"), Answer::pods(&[]));
    let agent = setup.start();
    agent.await_history(2, |_| true);
    kubelet.answer(Answer::pods(&[holder(
        "train",
        &[&gpu_uuid(0), &gpu_uuid(1)],
    )]));
    scenario.append("process 0 11 memory=30GiB\nprocess 1 11 memory=10GiB");
    agent.await_history(2, |sample| sample["largest"][0].is_array());
    scenario.set("gpu 0-1 model=h100 utilization=50");
    agent.await_history(1, |sample| sample["largest"] == serde_json::json!([]));
    kubelet.answer(Answer::pods(&[]));

    let event = &agent.await_events(END, 1)[0];
    let figure = |name| event["attributes"][format!("vramscope.workload.{name}")].as_f64();
    assert_eq!(event["attributes"]["k8s.pod.name"], "train");
    assert_eq!(event["attributes"]["vramscope.workload.partial"], false);
    assert_eq!(
        figure("gpu.peak_memory_bytes"),
        Some(f64::from(40 << 20) * 1024.0)
    );
    assert!(figure("gpu.allocated_seconds") > figure("duration"));
    assert_ratio(
        figure("gpu.idle_seconds"),
        figure("gpu.allocated_seconds"),
        0.5,
    );
    assert!(figure("gpu.energy_joules") > Some(0.0));
    agent.expect(ALLOCATED, None);
    assert_eq!(agent.events(END).len(), 1);
}

#[test]
fn time_in_which_the_agent_is_stopped_is_not_counted() {
    let scenario = Scenario::new("gpu 0 model=h100 utilization=100");
    let setup = Setup::new().gpus(&scenario);
    let pods = [holder("train", &[&gpu_uuid(0)])];
    let _kubelet = Kubelet::start(&setup.path("kubelet.sock"), Answer::pods(&pods));
    let started = std::time::Instant::now();
    let agent = setup.start();
    agent.scrape_until("usage", |scrape| scrape.has(ALLOCATED));
    agent.signal(Signal::STOP);
    std::thread::sleep(std::time::Duration::from_secs(4));
    agent.signal(Signal::CONT);
    let before = agent.scrape().get(ALLOCATED).map(|held| held + 0.3);
    let scrape = agent.scrape_until("more usage", |scrape| scrape.get(ALLOCATED) > before);
    let at_most = Some(started.elapsed().as_secs_f64() - 3.9);
    assert!(scrape.get(ALLOCATED) < at_most && scrape.get(GPU_BUSY) < at_most);
}

#[test]
fn run_prints_the_summary_of_a_job_that_is_in_no_workload() {
    let scenario = Scenario::new("gpu 0 model=h100 utilization=100");
    let agent = Setup::new().gpus(&scenario).start();
    // A grandchild of `run` is on the GPU until the agent's history has shown it twice.
    let job = r#"sh -c '
        for pid in $$ $PPID; do mkdir -p "$1/$pid"; cat /proc/$pid/stat > "$1/$pid/stat"; done
        echo "process 0 $$ memory=3GiB" >> "$0"; read line' "$0" "$1"; true"#;
    let mut command = agent.client();
    command
        .args(["run", "--summary", "--", "sh", "-c", job])
        .args([scenario.path(), &agent.setup.path("proc")]);
    let piped = std::process::Stdio::piped;
    let run = command.stdin(piped()).stderr(piped()).spawn().unwrap();
    agent.await_history(2, |sample| sample["largest"][0].is_array());
    let said = String::from_utf8(run.wait_with_output().unwrap().stderr).unwrap();
    assert!(
        said.contains(": GPU time held ") && said.contains("; peak GPU memory 3.00 GiB"),
        "{said}"
    );

    let (code, _, said) = outcome(agent.client().args(["run", "--summary", "true"]));
    assert!(
        code == Some(0) && !said.contains("GPU time") && said.contains("vramscope: "),
        "{said}"
    );
}

#[test]
fn a_job_does_not_end_while_its_file_cannot_be_read() {
    let scenario = Scenario::new("gpu 0");
    let setup = super::job_mapping::mapped(&scenario);
    let list = |text: &str| crate::support::write_file(setup.path("jobs/0"), text);
    list("7301\n");
    let agent = setup.start();
    agent.scrape_until("usage", |scrape| scrape.has(ALLOCATED));
    list(&"7301\n".repeat(20_000));
    agent.expect(ALLOCATED, None);
    list("7301\n");
    agent.scrape_until("usage again", |scrape| scrape.has(ALLOCATED));
    assert!(agent.events(END).is_empty());
    list("");
    let event = &agent.await_events(END, 1)[0];
    assert_eq!(event["attributes"]["vramscope.workload.partial"], true);
}
