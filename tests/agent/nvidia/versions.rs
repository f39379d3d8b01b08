//! What differs from one version of the driver to the next.

use super::*;

#[test]
fn process_lists_are_right_on_every_r535_driver() {
    for version in [
        "530.41.03",
        "535.43.02",
        "535.86.10",
        "535.98",
        "535.104.05",
    ] {
        let scrape = once(&format!(
            "driver version={version}\ngpu 0\nprocess 0 70001-70040 memory=100MiB"
        ));
        let processes = scrape.all("vramscope_process_gpu_memory_bytes");
        let pids = processes.iter().map(|it| it.labels["process_pid"].parse());
        let pids: Vec<u32> = pids.map(Result::unwrap).collect();
        assert_eq!(pids, Vec::from_iter(70001..=70040), "{version}");
        assert!(processes.iter().all(|it| it.value == 100.0 * MIB));
    }
}

#[test]
fn slowdown_times_are_read_only_from_drivers_that_have_them() {
    for (version, seconds) in [
        ("550.163.01", None),
        ("570.172.08", None),
        ("575.51.03", Some(8.0)),
        ("580.76.05", Some(8.0)),
        ("580.82.07", Some(8.0)),
    ] {
        let scrape = once(&format!(
            "driver version={version}\ngpu 0 hw_thermal_violation=8s"
        ));
        let series = r#"vramscope_gpu_slowdown_seconds_total{reason="hw_thermal"}"#;
        assert_eq!(scrape.get(series), seconds, "{version}");
        assert!(scrape.has("vramscope_gpu_throttled_seconds_total"));
    }
}

#[test]
fn a_gpm_share_just_over_100_is_a_full_share() {
    let scrape = once("gpu 0 gpm_graphics=101");
    let graphics = r#"vramscope_gpu_activity_ratio{engine="graphics"}"#;
    assert_eq!(
        [graphics, IMPLAUSIBLE].map(|it| scrape.get(it)),
        [Some(1.0), Some(0.0)]
    );
}

#[test]
fn a_deprecated_call_is_unsupported_and_its_successor_is_used() {
    let scenario = Scenario::new(
        "gpu 0 temperature=61
         fault 0 nvmlDeviceGetTemperature DEPRECATED
         fault 0 nvmlDeviceGetPowerUsage DEPRECATED",
    );
    let setup = Setup::new().gpus(&scenario);
    let temperature = r#"hw_temperature_celsius{hw_sensor_location="gpu"}"#;
    assert_eq!(setup.once().get(temperature), Some(61.0));
    let (_, report, _) = outcome(&mut setup.command("doctor"));
    let about_power = report.lines().find(|line| line.contains(" power,"));
    assert!(
        about_power.is_some_and(|line| line.contains("not supported")),
        "{report}"
    );
}

#[test]
fn blackwell_has_utilisation_by_process() {
    let scrape = once("gpu 0 model=gb200\nprocess 0 1-40 sm=2 decoder=1");
    let of_task = |task| {
        let series = format!(r#"vramscope_process_gpu_utilization_ratio{{hw_gpu_task="{task}"}}"#);
        Vec::from_iter(scrape.all(&series).iter().map(|it| it.value))
    };
    assert_eq!(
        [of_task("general"), of_task("decoder")],
        [[0.02; 40], [0.01; 40]]
    );
}

#[test]
fn field_and_gpm_calls_never_overlap() {
    let scenario = Scenario::new(
        "driver unsafe_overlap=1
         gpu 0-1
         fault * nvmlDeviceGetFieldValues delay=250
         fault * nvmlGpmSampleGet delay=250",
    );
    let scrape = Setup::new().gpus(&scenario).once();
    for family in [
        "vramscope_gpu_ecc_enabled",
        "vramscope_gpu_sm_occupancy_ratio",
    ] {
        assert_eq!(scrape.all(family).len(), 2, "{family}");
    }
    assert_eq!(scenario.calls("overlaps"), 0);
}

#[test]
fn a_field_call_beside_a_hung_one_is_not_believed_when_it_says_unsupported() {
    let (scenario, agent) = start("driver unsafe_overlap=1\ngpu 0-1");
    let hung = scenario.calls_to(0, "nvmlDeviceGetFieldValues") + 1;
    scenario.append("fault 0 nvmlDeviceGetFieldValues hang");
    await_samples(&scenario, 5);
    assert!(scenario.calls_to(0, "nvmlDeviceGetFieldValues") >= hung);
    scenario.append("fault 0 * hang\ngpu 1 ecc_uncorrected=2");
    agent.expect(&up(0), 0.0);
    let scrape = agent.expect(&on(1, "hw_errors_total"), None);
    assert!(scenario.calls("overlaps") > 0);
    assert!(!scrape.has(&on(1, "hw_status")));
}
