//! Jobs whose cgroups are named after their SLUIDs, as from Slurm 26.05.

use super::job_mapping::{doctor, held, map, mapped};
use super::node::{count_kills, process, write};
use crate::support::standin::Scenario;
use crate::support::{Scrape, Setup, write_file};

const FIRST: &str = "s8Q2MZT04C7H00";
const SECOND: &str = "s8Q2MZT04C7J00";

fn cgroup(sluid: &str) -> String {
    format!("/system.slice/slurmstepd.scope/{sluid}")
}

fn start_job(setup: &Setup, sluid: &str, pid: u32) {
    let job = cgroup(sluid);
    process(setup, pid, "python", &format!("{job}/step_0/user/task_0"));
    write(setup, &job, &[("memory.current", "4096")]);
    count_kills(setup, &job, 0);
}

fn start_slurmstepd(setup: &Setup, sluid: &str, pid: u32, title: &str) {
    let own = format!("{}/step_0/slurm", cgroup(sluid));
    process(setup, pid, "slurmstepd", &own);
    write(setup, &own, &[("cgroup.procs", &format!("{pid}\n"))]);
    write_file(setup.path(&format!("proc/{pid}/cmdline")), title);
}

/// The ids on all series.
fn job_ids(scrape: &Scrape) -> Vec<&str> {
    let after_label = scrape.text.split("slurm_job_id=\"").skip(1);
    let mut ids: Vec<&str> = after_label.filter_map(|it| it.split('"').next()).collect();
    ids.sort();
    ids.dedup();
    ids
}

#[track_caller]
fn assert_traced(scrape: &Scrape, pid: u32, job: &str) {
    for series in [
        format!(
            r#"vramscope_process_gpu_memory_bytes{{process_pid="{pid}",slurm_job_id="{job}"}}"#
        ),
        format!(r#"vramscope_workload_memory_usage_bytes{{slurm_job_id="{job}"}}"#),
        format!(r#"vramscope_workload_oom_kills_total{{slurm_job_id="{job}"}}"#),
    ] {
        assert!(scrape.has(&series), "{series} in:\n{}", scrape.text);
    }
}

#[test]
fn without_a_mapping_the_sluid_is_the_id() {
    let scenario = Scenario::new("gpu 0\nprocess 0 6200 memory=1GiB");
    let setup = Setup::new().gpus(&scenario);
    start_job(&setup, FIRST, 6200);
    start_slurmstepd(&setup, FIRST, 6100, "slurmstepd: [7301.0]\0");
    assert_traced(&setup.once(), 6200, FIRST);
    assert!(!doctor(&setup).contains("names no job"));
}

#[test]
fn a_record_gives_the_number_also_to_a_kill_after_the_epilog() {
    let scenario = Scenario::new("gpu 0\nprocess 0 6200 memory=1GiB");
    let setup = mapped(&scenario);
    start_job(&setup, FIRST, 6200);
    let record = format!("version=1\nsluid={FIRST}\ngpus=nvidia0\n");
    map(&setup, "vramscope/7301", record);
    let scrape = setup.once();
    assert_traced(&scrape, 6200, "7301");
    assert_eq!(
        (job_ids(&scrape), held(&scrape)),
        (vec!["7301"], vec!["7301 0".into()])
    );

    let agent = setup.start();
    let kills = r#"vramscope_workload_oom_kills_total{slurm_job_id="7301"}"#;
    agent.expect(kills, 0.0);
    std::fs::remove_file(setup.path("jobs/vramscope/7301")).unwrap();
    agent.scrape_until("the job's end", |scrape| held(scrape).is_empty());
    count_kills(&setup, &cgroup(FIRST), 1);
    assert_eq!(job_ids(&agent.expect(kills, 3.0)), ["7301"]);
}

#[test]
fn with_numbers_alone_slurmstepd_tells_the_jobs_on_a_shared_gpu_apart() {
    let scenario = Scenario::new("gpu 0\nprocess 0 6200-6201 memory=1GiB");
    let setup = mapped(&scenario);
    map(&setup, "0", "7301\n7302\n7303\n");
    start_job(&setup, FIRST, 6200);
    start_job(&setup, SECOND, 6201);
    start_slurmstepd(&setup, FIRST, 6100, "slurmstepd: [7302.batch]\0\0\0");
    start_slurmstepd(&setup, SECOND, 6101, "slurmstepd: [7301.extern stepmgr]\0");
    let scrape = setup.once();
    assert_traced(&scrape, 6200, "7302");
    assert_traced(&scrape, 6201, "7301");
    assert_eq!(job_ids(&scrape), ["7301", "7302", "7303"]);
}

#[test]
fn a_job_whose_number_cannot_be_told_has_one_id_and_doctor_says_why() {
    let scenario = Scenario::new(
        "gpu 0-2\nmig 2 0-1 profile=3g.40gb\nprocess 0 6200 memory=1GiB\nprocess 2 6201 memory=1GiB mig=0",
    );
    let setup = mapped(&scenario);
    for (file, job) in [
        ("0", "7301"),
        ("1", "7301"),
        ("2.1", "7302"),
        ("2.2", "7303"),
    ] {
        map(&setup, file, job);
    }
    start_job(&setup, FIRST, 6200);
    start_job(&setup, SECOND, 6201);
    let scrape = setup.once();
    assert_eq!(job_ids(&scrape), ["7303", FIRST, SECOND]);
    let report = doctor(&setup);
    let reason = format!("job 7301 is left out: it may be job {FIRST}");
    assert!(report.contains(&reason) && report.contains("CgroupJobIdPaths=yes"));
}

#[test]
fn a_prolog_that_writes_sluids_keeps_them() {
    let scenario = Scenario::new("gpu 0\nprocess 0 6200 memory=1GiB");
    let setup = mapped(&scenario);
    map(&setup, "0", FIRST);
    start_job(&setup, FIRST, 6200);
    start_slurmstepd(&setup, FIRST, 6100, "slurmstepd: [7301.0]\0");
    let scrape = setup.once();
    assert_eq!(job_ids(&scrape), [FIRST]);
    assert_eq!(held(&scrape), [format!("{FIRST} 0")]);
}
