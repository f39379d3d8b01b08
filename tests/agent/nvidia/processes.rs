//! Processes and MIG instances.

use super::*;

const MEMORY: &str = "vramscope_process_gpu_memory_bytes";
const UNATTRIBUTED: &str = "vramscope_gpu_memory_unattributed_bytes";
const MIG_USED: &str = "vramscope_mig_memory_usage_bytes";

fn sum(scrape: &Scrape, selector: &str) -> f64 {
    scrape.all(selector).iter().map(|series| series.value).sum()
}

#[test]
fn a_process_in_several_lists_counts_once_and_the_rest_is_unattributed() {
    let scrape = once(
        "gpu 0 memory_used=10GiB
         process 0 1 memory=1GiB lists=compute,graphics,mps
         process 0 2 memory=2GiB lists=graphics
         process 0 3 memory=4GiB lists=mps",
    );
    assert_eq!(sum(&scrape, MEMORY), 7.0 * GIB);
    assert_eq!(scrape.get(UNATTRIBUTED), Some(3.0 * GIB));
    assert_eq!(scrape.all("hw_power_watts").len(), 1);
}

#[test]
fn unknown_process_memory_is_absent_and_so_is_the_rest() {
    let scrape = once(
        "gpu 0-1
         process 0 1 memory=-1 sm=40
         process 1 2 memory=1GiB
         fault 1 nvmlDeviceGetGraphicsRunningProcesses* UNKNOWN",
    );
    assert!(!scrape.has(&on(0, MEMORY)) && !scrape.has(UNATTRIBUTED));
    assert_eq!(scrape.get(&on(0, "vramscope_gpu_processes")), Some(1.0));
    assert_eq!(scrape.get(&on(1, MEMORY)), Some(GIB));
    let busy = r#"vramscope_process_gpu_utilization_ratio{hw_gpu_task="general"}"#;
    assert_eq!(
        [0, 1].map(|gpu| scrape.get(&on(gpu, busy))),
        [Some(0.4), None]
    );
    assert_eq!(scrape.get(IMPLAUSIBLE), Some(0.0));
}

#[test]
fn a_list_that_fails_is_not_a_count_of_zero() {
    let scrape = once(
        "gpu 0-1
         process 0 1
         fault 0 nvmlDeviceGetComputeRunningProcesses* UNKNOWN",
    );
    for family in [
        "vramscope_gpu_processes",
        "vramscope_gpu_omitted_processes",
        "vramscope_gpu_memory_omitted_bytes",
    ] {
        let values = [0, 1].map(|gpu| scrape.get(&on(gpu, family)));
        assert_eq!(values, [None, Some(0.0)], "{family}");
    }
}

#[test]
fn a_mig_instance_that_fails_leaves_the_count_unknown() {
    let scrape = once(
        "gpu 0
         mig 0 0-1 profile=1g.10gb
         mig 0 1 gi=UNKNOWN
         process 0 1 mig=0
         process 0 2 mig=1",
    );
    assert_eq!(scrape.get("vramscope_mig_processes"), Some(1.0));
    assert!(!scrape.has("vramscope_gpu_processes") && !scrape.has(UNATTRIBUTED));
}

#[test]
fn only_the_largest_processes_get_series_and_the_rest_are_counted() {
    let scrape = once(
        "gpu 0 memory_used=4000MiB
         process 0 1-744 memory=1MiB sm=1
         process 0 1001-1256 memory=10MiB",
    );
    assert_eq!(scrape.all(MEMORY).len(), 256);
    assert_eq!(sum(&scrape, MEMORY), 2560.0 * MIB);
    assert_eq!(scrape.get("vramscope_gpu_processes"), Some(1000.0));
    assert_eq!(scrape.get("vramscope_gpu_omitted_processes"), Some(744.0));
    assert_eq!(
        scrape.get("vramscope_gpu_memory_omitted_bytes"),
        Some(744.0 * MIB)
    );
    assert_eq!(scrape.get(UNATTRIBUTED), Some(696.0 * MIB));
}

#[test]
fn series_follow_a_process_from_start_to_end() {
    let (scenario, agent) = start("gpu 0");
    let busy = r#"vramscope_process_gpu_utilization_ratio{process_pid="42",hw_gpu_task="general"}"#;
    scenario.append("process 0 42 memory=3GiB sm=80");
    agent.expect(MEMORY, 3.0 * GIB);
    agent.expect(busy, 0.8);
    scenario.append("process 0 42 sm=0");
    agent.expect(busy, None);
    scenario.append("process 0 42 gone");
    agent.expect(MEMORY, None);
}

#[test]
fn mig_needs_no_privileges_for_instances_and_their_processes() {
    let scrape = once(
        "driver privileged=0
         gpu 0
         mig 0 0 profile=3g.40gb memory_used=12GiB gpm_sm=77
         mig 0 4 profile=1g.10gb memory_used=2GiB
         process 0 42 mig=4 memory=1GiB",
    );
    assert_eq!(sum(&scrape, MIG_USED), 14.0 * GIB);
    let activity = r#"vramscope_mig_activity_ratio{mig_profile="3g.40gb",engine="sm"}"#;
    assert_eq!(scrape.get(activity), Some(0.77));
    let process = &scrape.all(MEMORY)[0].labels;
    assert_eq!(
        process["mig_id"],
        "MIG-00000000-0004-0000-0000-000000000000"
    );
    assert_eq!(process["mig_profile"], "1g.10gb");
    assert!(!scrape.has(&used(0)) && !scrape.has("hw_gpu_utilization_ratio"));
    assert_eq!(scrape.get(&up(0)), Some(1.0));
}

#[test]
fn compute_instances_that_share_memory_count_it_once() {
    let scrape = once("gpu 0\nmig 0 0-1 profile=1c.3g.40gb gi=2 memory_used=12GiB\nmig 0 1 ci=1");
    assert_eq!(
        scrape
            .all(r#"vramscope_mig_info{mig_profile="1c.3g.40gb"}"#)
            .len(),
        2
    );
    assert_eq!(sum(&scrape, MIG_USED), 12.0 * GIB);
    assert!(scrape.has(&format!(r#"{MIG_USED}{{mig_profile="3g.40gb",mig_id=""}}"#)));
    assert_eq!(scrape.all("vramscope_mig_sm_occupancy_ratio").len(), 1);
}

#[test]
fn mig_can_be_turned_on_changed_and_turned_off() {
    let (scenario, agent) = start("driver reuse_mig_handles=1\ngpu 0");
    let child = only_child(&agent);
    scenario.append("mig 0 0 profile=3g.40gb memory_used=12GiB");
    agent.expect(MIG_USED, 12.0 * GIB);
    agent.expect("hw_gpu_utilization_ratio", None);

    scenario.append("mig 0 0 profile=1g.10gb memory_used=1GiB gpm_sm=5");
    let changed = r#"vramscope_mig_activity_ratio{mig_profile="1g.10gb",engine="sm"}"#;
    assert_eq!(agent.expect(changed, 0.05).get(MIG_USED), Some(GIB));

    scenario.append("gpu 0 mig=0");
    agent.expect("vramscope_mig_info", None);
    agent.expect(r#"hw_gpu_utilization_ratio{hw_gpu_task="general"}"#, 1.0);
    assert_eq!(only_child(&agent), child);
}
