//! `--slurm.job-mapping-dir`: the jobs that hold GPUs, from dcgm-exporter's files.

use std::fs;

use super::kubelet::{Answer, Kubelet, devices, pod};
use super::node::{count_kills, gpu_uuid, write};
use crate::support::standin::Scenario;
use crate::support::{Scrape, Setup, eventually, make_unreadable, outcome, write_file};

pub const HELD: &str = "vramscope_gpu_allocation_info";
const UP: &str = r#"vramscope_source_up{source="jobmap"}"#;

pub fn mapped(scenario: &Scenario) -> Setup {
    let setup = Setup::new().gpus(scenario);
    let folder = setup.path("jobs");
    setup.env("VRAMSCOPE_SLURM_JOB_MAPPING_DIR", folder)
}

pub fn map(setup: &Setup, file: &str, content: impl AsRef<[u8]>) {
    write_file(setup.path("jobs").join(file), content);
}

/// Each job's allocations, as `JOB GPU` or `JOB GPU.INSTANCE`, with the GPU's number in the scenario.
pub fn held(scrape: &Scrape) -> Vec<String> {
    let mut rows: Vec<String> = (scrape.all(HELD).iter())
        .filter_map(|series| {
            let job = series.labels.get("slurm_job_id")?;
            let gpu = (0..16).find(|&gpu| series.labels["hw_id"] == gpu_uuid(gpu))?;
            Some(match series.labels.get("mig_gpu_instance") {
                Some(instance) => format!("{job} {gpu}.{instance}"),
                None => format!("{job} {gpu}"),
            })
        })
        .collect();
    rows.sort();
    rows
}

pub fn doctor(setup: &Setup) -> String {
    outcome(&mut setup.command("doctor")).1
}

#[test]
fn every_form_of_file_name_finds_its_device_beside_the_kubelets() {
    let scenario =
        Scenario::new("gpu 0-3\ngpu 1 minor=2\ngpu 2 minor=1\nmig 3 0-2 profile=2g.20gb");
    let setup = mapped(&scenario);
    let in_pod = pod("train", &devices("nvidia.com/gpu", &[&gpu_uuid(0)]));
    let _kubelet = Kubelet::start(&setup.path("kubelet.sock"), Answer::pods(&[in_pod]));
    map(&setup, "1", "11\n12\n11\n");
    map(&setup, &gpu_uuid(1), "11\n");
    map(&setup, &gpu_uuid(2), "13\n");
    map(&setup, "3.1", "14\n");
    map(&setup, &format!("{}.2", gpu_uuid(3)), "15\n");
    let scrape = setup.once();
    assert_eq!(held(&scrape), ["11 1", "12 1", "13 2", "14 3.1", "15 3.2"]);
    assert!(scrape.has(&format!(r#"{HELD}{{k8s_pod_name="train"}}"#)));

    let instances = scrape.all(&format!(r#"{HELD}{{slurm_job_id="14"}}"#));
    map(&setup, &instances[0].labels["mig_id"], "16\n");
    assert!(held(&setup.once()).contains(&"16 3.1".into()));
}

#[test]
fn files_are_read_as_people_save_them() {
    let scenario = Scenario::new("gpu 0-5");
    let setup = mapped(&scenario);
    let utf16 = "\u{feff}14\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    map(&setup, "0", "10");
    map(&setup, "1", "\u{feff}11\r\n12\r\n");
    map(&setup, "2", "# jobs\n\n \t013 \r17_4\r");
    map(&setup, "3", Vec::from_iter(utf16));
    map(&setup, "4", "");
    map(&setup, ".5.swp", "15");
    assert_eq!(
        held(&setup.once()),
        ["10 0", "11 1", "12 1", "13 2", "14 3", "17_4 2"]
    );
    assert!(!doctor(&setup).contains("/jobs"));
}

#[test]
fn doctor_names_each_entry_that_is_left_out_and_the_rest_is_exported() {
    let scenario = Scenario::new("gpu 0-4\nmig 1 0 profile=3g.40gb");
    let setup = mapped(&scenario);
    map(&setup, "0", "JobID\n10\n11 1000\n0\n");
    map(&setup, "1.9", "12\n");
    map(&setup, "8", "13\n");
    map(&setup, "gpu2", "14\n");
    map(&setup, "2", "15\n");
    make_unreadable(setup.path("jobs/2"));
    map(&setup, "3", "16\n".repeat(30_000));
    let pipe = rustix::fs::mkfifoat(rustix::fs::CWD, setup.path("jobs/4"), 0o600.into());
    pipe.unwrap();
    map(&setup, "vramscope/10", "version=2\ngpus=nvidia3\n");
    assert_eq!(held(&setup.once()), ["10 0"]);
    let report = doctor(&setup);
    for expected in [
        "jobmap   ok",
        r#"jobs/0: "JobID" is not a job id"#,
        r#"jobs/0: "11 1000" is not a job id"#,
        r#"jobs/0: "0" is not a job id"#,
        "job 12 is mapped to 1.9, which is no GPU",
        "job 13 is mapped to 8, which is no GPU",
        "jobs/gpu2 is left out",
        "jobs/2: Too many levels",
        "jobs/3: it is not a plain file of up to 64 KiB",
        "jobs/4: it is not a plain file",
        "vramscope/10 is left out: it is not a job record of version 1",
    ] {
        assert!(report.contains(expected), "{expected} in:\n{report}");
    }
}

#[test]
fn the_source_is_off_by_default_and_a_missing_folder_is_no_failure() {
    let report = doctor(&Setup::new());
    assert!(report.contains("jobmap   absent") && report.contains("--slurm.job-mapping-dir"));
    let scenario = Scenario::new("gpu 0");
    let setup = mapped(&scenario);
    let report = doctor(&setup);
    assert!(report.contains("jobmap   absent") && report.contains("there is no folder at"));
    write_file(setup.path("jobs"), "10\n");
    assert!(doctor(&setup).contains("jobmap   failed"));
}

#[test]
fn a_job_that_runs_nothing_has_its_series_and_is_a_holder_until_it_leaves_the_folder() {
    let scenario = Scenario::new("gpu 0-1");
    let setup = mapped(&scenario);
    let cgroup = "/system.slice/slurmstepd.scope/job_7302";
    write(&setup, cgroup, &[("memory.current", "4096")]);
    count_kills(&setup, cgroup, 0);
    let agent = setup.start();
    agent.expect(UP, 0.0);

    map(&setup, "1", "7302\n");
    let usage = r#"vramscope_workload_memory_usage_bytes{slurm_job_id="7302"}"#;
    assert_eq!(held(&agent.expect(usage, 4096.0)), ["7302 1"]);
    scenario.append("xid 1 119");
    eventually("the job to be named as the holder", || {
        let (_, verdict, _) = outcome(agent.client().args(["check", "--agent-only", "--json"]));
        verdict.contains("Slurm job 7302").then_some(())
    });

    make_unreadable(setup.path("jobs"));
    assert!(!agent.expect(UP, 0.0).has(HELD));
    fs::remove_file(setup.path("jobs")).unwrap();
    map(&setup, "1", "");
    assert!(!agent.expect(UP, 1.0).has(HELD));
}

#[test]
fn a_job_keeps_its_instance_while_the_gpu_is_lost() {
    let scenario = Scenario::new("gpu 0-1\nmig 1 0 profile=3g.40gb");
    let setup = mapped(&scenario);
    map(&setup, "1.1", "7301\n");
    let agent = setup.start();
    agent.expect(HELD, 1.0);
    scenario.append("fault 1 * GPU_IS_LOST");
    let scrape = agent.expect(r#"vramscope_gpu_up{device="1"}"#, 0.0);
    assert_eq!(held(&scrape), ["7301 1.1"]);
}

#[test]
fn a_job_without_a_cgroup_is_not_blamed_on_the_mount() {
    let scenario = Scenario::new("gpu 0");
    let setup = mapped(&scenario);
    write(&setup, "/system.slice", &[("memory.current", "4096")]);
    map(&setup, "0", "7302\n");
    let report = doctor(&setup);
    assert!(report.contains("cgroups  ok") && !report.contains("no GPU workload's cgroup"));
}

#[test]
fn a_record_outranks_the_files_and_one_of_an_earlier_boot_holds_nothing() {
    let scenario = Scenario::new("gpu 0-2\ngpu 1 minor=2\ngpu 2 minor=1");
    let setup = mapped(&scenario);
    write_file(setup.path("proc/sys/kernel/random/boot_id"), "now\n");
    map(&setup, "0", "10\n11\n");
    map(
        &setup,
        "vramscope/10",
        "version=1\nboot=now\ngpus=nvidia1\n",
    );
    map(
        &setup,
        "vramscope/11",
        "version=1\nboot=old\ngpus=nvidia0\n",
    );
    assert_eq!(held(&setup.once()), ["10 2"]);
}
