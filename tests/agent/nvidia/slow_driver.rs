//! Drivers that are slow, silent or closed to the agent, and an agent that is paused. The periods
//! and deadlines are tested on a simulated clock, beside the scheduler.

use rustix::process::{Pid, Signal, kill_process};

use super::*;

const AGE: &str = r#"vramscope_source_age_seconds{source="nvml"}"#;
const CALL_TIME: &str = "vramscope_nvml_call_seconds_total";

#[track_caller]
fn assert_no_event(agent: &Agent) {
    assert_eq!(
        [STATE, SOURCE_STATE].map(|name| agent.events(name).len()),
        [0, 0]
    );
}

/// Waits for one warning about the source, and checks that nothing is said about any GPU.
#[track_caller]
fn assert_gpus_unknown(agent: &Agent, reason: &str) {
    let event = &agent.await_events(SOURCE_STATE, 1)[0];
    assert_eq!(event["severity"], "WARN");
    assert!(event["body"].as_str().unwrap().contains(reason), "{event}");
    let scrape = agent.expect("vramscope_gpu_up", None);
    assert_eq!(scrape.get(SOURCE_UP), Some(0.0));
    assert_eq!(scrape.all("vramscope_gpu_info").len(), 2);
    assert!(!scrape.has("hw_status") && !scrape.has("hw_power_watts"));
}

#[track_caller]
fn assert_back_without_gpu_events(scenario: &Scenario, agent: &Agent) {
    scenario.append("fault * * ok");
    assert_fresh(scenario, agent, 1, 7);
    let events = agent.await_events(SOURCE_STATE, 2);
    assert_eq!(events[1]["attributes"]["vramscope.source.state"], "up");
    assert_eq!((events.len(), agent.events(STATE).len()), (2, 0));
}

#[test]
fn a_slow_kind_of_call_costs_only_its_own_reading_some_time() {
    let (scenario, agent) = start(
        "gpu 0-1
         process 0-1 42
         fault * nvmlDeviceGetComputeRunningProcesses* delay=4100",
    );
    assert_fresh(&scenario, &agent, 0, 7);
    let scrape = agent.expect(&on(1, "vramscope_gpu_processes"), 1.0);
    assert!(scrape.get(CALL_TIME) >= Some(4.1));
    assert_fresh(&scenario, &agent, 1, 8);
    assert_no_event(&agent);
    assert_eq!(scenario.calls("nvmlInit"), 1);
}

#[test]
fn a_cheap_call_that_stops_returning_loses_its_series_and_no_gpu() {
    let (scenario, agent) = start("gpu 0-1");
    scenario.append("fault * nvmlDeviceGetPowerUsage hang");
    let scrape = agent.expect("hw_power_watts", None);
    assert_eq!([0, 1].map(|gpu| scrape.get(&up(gpu))), [Some(1.0); 2]);
    assert_fresh(&scenario, &agent, 1, 7);
    assert!(
        agent
            .get("/")
            .text()
            .contains("no answer from the driver yet: power")
    );
    assert_no_event(&agent);
}

#[test]
fn under_one_slow_lock_a_single_sample_is_whole_and_doctor_says_what_is_postponed() {
    let scenario = Scenario::new("driver lock=1\ngpu 0-1\nmig * 0-6\nfault * * delay=5");
    let setup = Setup::new().gpus(&scenario);
    let scrape = setup.once();
    for family in [
        "vramscope_mig_memory_usage_bytes",
        "vramscope_mig_sm_occupancy_ratio",
    ] {
        assert_eq!(scrape.all(family).len(), 14, "{family}");
    }
    let (code, report, _) = outcome(&mut setup.command("doctor"));
    assert!(
        report.contains("read less often, because the driver is slow"),
        "{report}"
    );
    assert!(report.starts_with("nvml     ok"), "{code:?}: {report}");
}

#[test]
fn a_process_that_ends_leaves_a_postponed_list_at_once() {
    let scenario = Scenario::new(
        "gpu 0 memory_used=5GiB
         process 0 42-43 memory=2GiB
         fault * nvmlDeviceGetComputeRunningProcesses* delay=4000",
    );
    let setup = Setup::new().gpus(&scenario);
    for pid in [42, 43] {
        let stat = format!("{pid} (python) S 1 0 0 0 -1 0{}\n", " 0".repeat(43));
        write_file(setup.path(&format!("proc/{pid}/stat")), stat);
        write_file(setup.path(&format!("proc/{pid}/comm")), "python\n");
    }
    let agent = setup.start();
    eventually("the list to be postponed", || {
        agent
            .get("/")
            .text()
            .contains("driver is slow: processes")
            .then_some(())
    });
    eventually("the card to say so", || {
        let page = agent.get("/");
        page.text()
            .contains("may be incomplete or old")
            .then_some(())
    });
    fs::remove_dir_all(setup.path("proc/43")).unwrap();
    let scrape = agent.expect("vramscope_gpu_processes", 1.0);
    assert_eq!(
        scrape.get("vramscope_process_gpu_memory_bytes"),
        Some(2.0 * GIB)
    );
    assert_eq!(
        scrape.get("vramscope_gpu_memory_unattributed_bytes"),
        Some(GIB)
    );
}

#[test]
fn a_silent_driver_gives_one_warning_and_gets_no_new_process() {
    let (scenario, agent) = start("gpu 0-1");
    scenario.append("fault * * hang");
    assert_gpus_unknown(&agent, "does not answer");
    assert_back_without_gpu_events(&scenario, &agent);
    assert_eq!(scenario.calls("nvmlInit"), 1);
}

#[test]
fn a_driver_that_is_closed_to_the_agent_gives_one_warning() {
    for (fault, reason) in [
        ("* * NO_PERMISSION", "no permission"),
        ("0-1 * UNKNOWN", "unknown error"),
    ] {
        let (scenario, agent) = start("gpu 0-1");
        scenario.append(&format!("fault {fault}"));
        assert_gpus_unknown(&agent, reason);
        assert_back_without_gpu_events(&scenario, &agent);
    }
}

#[test]
fn a_gpu_that_alone_fails_is_down_unless_it_is_only_closed_to_the_agent() {
    let (scenario, agent) = start("gpu 0-2");
    scenario.append("fault 1 * NO_PERMISSION\nfault 2 * UNKNOWN");
    assert_eq!(agent.expect(&up(2), 0.0).get(&up(1)), None);
    assert_eq!(agent.await_events(STATE, 1).len(), 1);
    assert!(
        agent
            .get("/")
            .text()
            .contains("GPU 1: no permission to read it")
    );
}

#[test]
fn once_and_doctor_wait_for_gpus_that_take_seconds_to_open_and_say_so() {
    let scenario = Scenario::new(
        "gpu 0-1
         fault 0 nvmlDeviceGetHandleByIndex* delay=300
         fault 1 nvmlDeviceGetHandleByIndex* delay=4300",
    );
    let setup = Setup::new().gpus(&scenario);
    let [exposition, report] = ["once", "doctor"].map(|command| {
        let (_, stdout, stderr) = outcome(&mut setup.command(command));
        assert!(stderr.contains("waiting for the NVIDIA driver"), "{stderr}");
        stdout
    });
    assert_eq!(Scrape::parse(&exposition).all("hw_power_watts").len(), 2);
    assert!(
        report.starts_with("nvml     ok") && !report.contains("down:"),
        "{report}"
    );
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
}

#[test]
fn while_the_child_is_paused_its_gpus_are_unknown_and_not_down() {
    let (scenario, agent) = start("gpu 0-1");
    let child = only_child(&agent);
    signal(child, Signal::STOP);
    let scrape = agent.expect("vramscope_gpu_up", None);
    assert!(!scrape.has("hw_power_watts"));
    signal(child, Signal::CONT);
    assert_fresh(&scenario, &agent, 1, 7);
    assert_no_event(&agent);
}

#[test]
fn a_sample_that_waited_for_a_paused_agent_is_as_old_as_it_is() {
    let (scenario, agent) = start("gpu 0-1");
    let child = only_child(&agent);
    agent.signal(Signal::STOP);
    scenario.append("gpu 0 memory_used=7GiB");
    await_samples(&scenario, 3);
    signal(child, Signal::STOP);
    std::thread::sleep(std::time::Duration::from_secs(5));
    agent.signal(Signal::CONT);
    for _ in 0..20 {
        let scrape = agent.scrape();
        assert!(!scrape.has(&used(0)) && scrape.get(AGE) >= Some(5.0));
    }
    signal(child, Signal::CONT);
    agent.expect(&used(0), 7.0 * GIB);
    assert_no_event(&agent);
}
