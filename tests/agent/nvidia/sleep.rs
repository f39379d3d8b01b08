//! GPUs that are runtime-suspended.

use super::*;

const STATUS: &str = "power/runtime_status";

fn asleep(gpu: u32) -> String {
    on(gpu, "vramscope_gpu_asleep")
}

#[test]
fn a_gpu_that_falls_asleep_is_not_called_and_is_not_down() {
    let scenario = Scenario::new("gpu 0-1");
    let setup = Setup::new().gpus(&scenario);
    let address = add_pci_gpu(&setup, 1);
    let agent = setup.start();
    agent.expect(&asleep(1), 0.0);

    write_pci(&setup, &address, STATUS, "suspended");
    let scrape = agent.expect(&asleep(1), 1.0);
    assert_eq!(scrape.get(&up(1)), Some(1.0));
    assert!(!scrape.has(&used(1)) && !scrape.has(&on(1, "hw_errors_total")));
    let calls = scenario.calls_to(1, "nvml");
    await_samples(&scenario, 5);
    assert_eq!(scenario.calls_to(1, "nvml"), calls);

    write_pci(&setup, &address, STATUS, "active");
    assert!(assert_fresh(&scenario, &agent, 1, 7).has(&on(1, "hw_errors_total")));
    assert!(agent.events("vramscope.gpu.state").is_empty());
}

#[test]
fn a_gpu_that_sleeps_beside_one_that_is_awake_is_never_opened() {
    let scenario = Scenario::new("gpu 0-1");
    let setup = Setup::new().gpus(&scenario);
    let [_, address] = [0, 1].map(|gpu| add_pci_gpu(&setup, gpu));
    write_pci(&setup, &address, STATUS, "suspended");
    let scrape = setup.once();
    assert_eq!(
        [0, 1].map(|gpu| scrape.get(&asleep(gpu))),
        [Some(0.0), Some(1.0)]
    );
    assert_eq!(scenario.calls_to(1, "nvml"), 0);
}

#[test]
fn while_every_gpu_sleeps_the_library_is_not_even_started() {
    let scenario = Scenario::new("gpu 0");
    let setup = Setup::new().gpus(&scenario);
    let address = add_pci_gpu(&setup, 0);
    write_pci(&setup, &address, STATUS, "suspended");
    let agent = setup.start();
    assert_eq!(agent.expect(&asleep(0), 1.0).get(&up(0)), Some(1.0));
    assert_eq!(scenario.calls("nvml"), 0);

    write_pci(&setup, &address, STATUS, "active");
    let scrape = agent.expect(&asleep(0), 0.0);
    assert_eq!(scrape.all("vramscope_gpu_info")[0].labels["hw_id"], uuid(0));
}

#[test]
fn an_idle_gpu_that_can_suspend_is_not_called() {
    let scenario = Scenario::new("gpu 0-2 utilization=0\ngpu 2 utilization=50");
    let setup = Setup::new().gpus(&scenario);
    // The first is allowed to sleep but never has; the last is busy.
    for (gpu, slept) in [(0, "0"), (1, "5000"), (2, "5000")] {
        let address = add_pci_gpu(&setup, gpu);
        write_pci(&setup, &address, "power/control", "auto");
        write_pci(&setup, &address, "power/runtime_suspended_time", slept);
    }
    let agent = setup.start();
    agent.expect(SOURCE_UP, 1.0);
    await_samples(&scenario, 5);
    assert_eq!(assert_fresh(&scenario, &agent, 2, 7).get(&up(1)), Some(1.0));
    assert_eq!(scenario.calls_to(1, "nvmlDeviceGetPowerUsage"), 1);
}
