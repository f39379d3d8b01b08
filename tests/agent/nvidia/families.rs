//! The series that each reading gives, on different GPUs and drivers.

use super::*;
use crate::support::standin;

const GENERAL: &str = r#"hw_gpu_utilization_ratio{hw_gpu_task="general"}"#;
const PCIE_SENT: &str = r#"hw_gpu_io_bytes_total{network_io_direction="transmit"}"#;
const NVLINK_SENT: &str = r#"vramscope_gpu_nvlink_io_bytes_total{network_io_direction="transmit"}"#;

#[test]
fn used_free_and_reserved_add_up_and_the_pressure_includes_reserved_memory() {
    let scrape = once(
        "gpu 0-1 memory_total=100GiB memory_reserved=2GiB
         gpu 0 memory_used=68GiB
         gpu 1 memory_used=94GiB",
    );
    let parts = ["free", "reserved"]
        .map(|part| scrape.get(&on(0, &format!("vramscope_gpu_memory_{part}_bytes"))));
    assert_eq!(parts, [Some(30.0 * GIB), Some(2.0 * GIB)]);
    assert_eq!(scrape.get(&used(0)), Some(68.0 * GIB));
    let level = |gpu| scrape.get(&on(gpu, r#"vramscope_pressure_level{source="nvml"}"#));
    assert_eq!([level(0), level(1)], [Some(0.0), Some(3.0)]);
}

#[test]
fn a_spike_between_scrapes_shows_in_the_peak() {
    let (scenario, agent) = start("gpu 0 memory_used=1GiB");
    scenario.append("gpu 0 memory_used=70GiB");
    await_samples(&scenario, 3);
    let scrape = assert_fresh(&scenario, &agent, 0, 2);
    assert_eq!(
        scrape.get("vramscope_gpu_memory_peak_bytes"),
        Some(70.0 * GIB)
    );
}

#[test]
fn an_old_drivers_readings_are_exported() {
    let scenario = Scenario::new(
        "driver version=470.256.02
         gpu 0 model=rtx4080 memory_used=1GiB memory_reserved=1GiB
         process 0 42 memory=1GiB",
    );
    let setup = Setup::new().gpus(&scenario);
    for setup in [
        setup
            .clone()
            .env("VRAMSCOPE_NVML_LIBRARY", standin::old_library()),
        setup,
    ] {
        let scrape = setup.once();
        assert_eq!(scrape.get(&used(0)), Some(2.0 * GIB));
        assert!(!scrape.has("vramscope_gpu_memory_reserved_bytes"));
        assert_eq!(scrape.get("vramscope_process_gpu_memory_bytes"), Some(GIB));
        assert_eq!(scrape.get(r#"hw_fan_speed_ratio{fan="0"}"#), Some(0.3));
    }
}

#[test]
fn unknown_values_from_a_newer_driver_break_nothing() {
    let scrape = once(
        "gpu 0 architecture=99 clock_reasons=0x4004 recovery_action=9 pstate=32
         fault 0 nvmlDeviceGetTemperature FUNCTION_NOT_FOUND
         fault 0 nvmlDeviceGetCurrentClocksThrottleReasons FUNCTION_NOT_FOUND
         fault 0 nvmlDeviceGetPowerUsage 57",
    );
    assert_eq!(
        scrape.get(r#"vramscope_gpu_info{architecture=""}"#),
        Some(1.0)
    );
    let active = scrape
        .all("vramscope_gpu_clock_event_active")
        .into_iter()
        .filter(|one| one.value == 1.0);
    let reasons: Vec<_> = active.map(|one| one.labels["reason"].as_str()).collect();
    assert_eq!(reasons, ["power_cap", "other"]);
    assert_eq!(
        scrape.get(r#"vramscope_gpu_recovery_needed{action="other"}"#),
        Some(1.0)
    );
    assert_eq!(
        scrape.get(r#"hw_temperature_celsius{hw_sensor_location="gpu"}"#),
        Some(59.0)
    );
    assert!(!scrape.has("vramscope_gpu_performance_state") && !scrape.has("hw_power_watts"));
}

#[test]
fn only_the_implausible_or_failed_reading_is_dropped_until_it_recovers() {
    let (scenario, agent) = start("gpu 0 utilization=50");
    assert_eq!(agent.scrape().get(IMPLAUSIBLE), Some(0.0));
    scenario.append("gpu 0 utilization=808334905 power=UNKNOWN");
    agent.expect(GENERAL, None);
    let scrape = agent.expect("hw_power_watts", None);
    assert!(scrape.get(IMPLAUSIBLE) >= Some(1.0));
    assert_eq!(scrape.get("vramscope_gpu_memory_busy_ratio"), Some(0.11));
    assert_eq!(scrape.get(&up(0)), Some(1.0));
    scenario.append("gpu 0 utilization=100 power=70W");
    agent.expect(GENERAL, 1.0);
    agent.expect("hw_power_watts", 70.0);
}

#[test]
fn no_implausible_value_is_exported() {
    let scrape = once(
        "gpu 0 memory_used=900GiB temperature=4294967295 memory_temperature=255 power=4294967295
         gpu 0 sm_clock=4294967295 energy=-1 ecc_uncorrected=-1 pcie_width=0 gpm_sm=250 gpm_dram=nan
         process 0 42 memory=1GiB sm=4000000",
    );
    for absent in [
        "hw_gpu_memory_usage_bytes",
        "vramscope_gpu_memory_peak_bytes",
        r#"vramscope_pressure_level{source="nvml"}"#,
        "hw_temperature_celsius",
        "hw_power_watts",
        "hw_energy_joules_total",
        r#"vramscope_gpu_clock_hertz{clock="sm"}"#,
        r#"hw_errors_total{error_type="uncorrected"}"#,
        "vramscope_gpu_pcie_lanes",
        r#"vramscope_gpu_activity_ratio{engine="sm"}"#,
        r#"vramscope_gpu_activity_ratio{engine="dram"}"#,
        r#"vramscope_process_gpu_utilization_ratio{hw_gpu_task="general"}"#,
    ] {
        assert!(!scrape.has(absent), "{absent}");
    }
    assert!(scrape.get(IMPLAUSIBLE) >= Some(10.0));
    assert!(!scrape.has("hw_status"));
}

#[test]
fn unified_memory_has_processes_and_no_total() {
    let scrape = once(
        "gpu 0 model=gb10
         gpu 1 memory_total=0 memory_used=0 memory_reserved=0
         process 0-1 42 memory=42GiB",
    );
    assert_eq!(
        scrape
            .all(r#"vramscope_gpu_info{memory_kind="unified"}"#)
            .len(),
        2
    );
    assert_eq!(
        scrape.get(&on(0, "vramscope_process_gpu_memory_bytes")),
        Some(42.0 * GIB)
    );
    assert!(!scrape.has("hw_gpu_memory_limit_bytes") && !scrape.has("hw_gpu_memory_usage_bytes"));
    assert!(!scrape.has("vramscope_gpu_memory_unattributed_bytes"));
    assert_eq!(scrape.get(IMPLAUSIBLE), Some(0.0));
}

#[test]
fn a_gpu_that_supports_almost_nothing_is_still_up() {
    let scrape = once(
        "gpu 0
         fault 0 * NOT_SUPPORTED
         fault 0 nvmlDeviceGetHandleBy* ok
         fault 0 nvmlDeviceGetName ok",
    );
    assert_eq!(scrape.get(&up(0)), Some(1.0));
    assert!(scrape.has(r#"vramscope_gpu_info{memory_kind="unified",hw_id=""}"#));
    assert!(!scrape.has("hw_power_watts") && !scrape.has("vramscope_gpu_processes"));
}

#[test]
fn nvlink_counts_the_bytes_of_all_links_in_every_version() {
    let scrape = once("gpu 0-1 nvlink_tx=1GiB nvlink_crc_flit_errors=2\ngpu 1 nvlink_version=7");
    for gpu in 0..2 {
        assert_eq!(scrape.get(&on(gpu, NVLINK_SENT)), Some(18.0 * GIB));
    }
    let errors = |gpu, kind| {
        scrape.get(&on(
            gpu,
            &format!(r#"vramscope_gpu_nvlink_errors_total{{error_type="{kind}"}}"#),
        ))
    };
    assert_eq!(
        [errors(0, "crc_flit"), errors(0, "receive")],
        [Some(36.0), None]
    );
    assert_eq!(
        [errors(1, "crc_flit"), errors(1, "receive")],
        [None, Some(36.0)]
    );
}

#[test]
fn the_nvlink_rate_follows_its_counter() {
    let (_scenario, agent) = start("gpu 0 nvlinks=2 nvlink_tx=0+1GiB/s");
    let rate =
        r#"vramscope_gpu_nvlink_data_rate_bytes_per_second{network_io_direction="transmit"}"#;
    agent.scrape_until("2 GiB/s", |scrape| {
        scrape
            .get(rate)
            .is_some_and(|rate| (rate / GIB - 2.0).abs() < 0.2)
    });
}

#[test]
fn pcie_bytes_come_from_gpm_and_never_from_the_counter_that_wraps() {
    let (_scenario, agent) = start("gpu 0-1 pcie_tx=0+20GiB/s\ngpu 1 gpm=0");
    // The driver's counter never gets this high.
    let scrape = agent.scrape_until("16 GiB", |scrape| {
        scrape.get(&on(0, PCIE_SENT)) > Some(16.0 * GIB)
    });
    assert!(!scrape.has(&on(1, PCIE_SENT)));
}

#[test]
fn an_nvlink_sum_has_every_link_or_is_absent() {
    let scrape = once(
        "gpu 0-1 model=gb200 nvlink_tx=1GiB
         link 0 3 nvlink_state=UNKNOWN
         link 1 3 nvlink_tx=UNKNOWN",
    );
    let sent = [0, 1].map(|gpu| scrape.get(&on(gpu, NVLINK_SENT)));
    assert_eq!(sent, [Some(18.0 * GIB), None]);
    assert_eq!(scrape.all(&on(0, "vramscope_gpu_nvlink_up")).len(), 17);
}

#[test]
fn each_sign_of_damage_makes_a_gpu_degraded() {
    let scrape = once(
        "gpu 0-5 model=a100
         gpu 0 ecc_corrected=900 remapped_correctable=2 ecc_uncorrected_lifetime=1
         gpu 1 ecc_uncorrected=1
         gpu 2 remap_pending=1
         gpu 3 remap_failed=1
         gpu 4 recovery_action=2
         gpu 5 model=t4 retired_pending=1",
    );
    let degraded = scrape.all(r#"hw_status{hw_state="degraded"}"#);
    let degraded: Vec<_> = degraded.iter().map(|one| one.value).collect();
    assert_eq!(degraded, [0.0, 1.0, 1.0, 1.0, 1.0, 1.0]);
}

#[test]
fn a_gpu_whose_health_cannot_be_read_is_not_called_ok() {
    let scrape = once(
        "gpu 0-3
         gpu 0 ecc_uncorrected=UNKNOWN
         fault 1 nvmlDeviceGetFieldValues UNKNOWN
         gpu 2 ecc_uncorrected=UNKNOWN remap_failed=1
         gpu 3 ecc_uncorrected=NOT_SUPPORTED",
    );
    let ok = [0, 1, 2, 3].map(|gpu| scrape.get(&on(gpu, r#"hw_status{hw_state="ok"}"#)));
    assert_eq!(ok, [None, None, Some(0.0), Some(1.0)]);
}

#[test]
fn slow_calls_are_rare_unsupported_ones_rarer_and_the_library_starts_once() {
    let (scenario, _agent) = start("gpu 0 model=t4 encoder=NOT_SUPPORTED\ngpu 1 model=h100");
    await_samples(&scenario, 12);
    let calls = |name| scenario.calls_to(0, &format!("nvmlDeviceGet{name}"));
    let [encoder, lists, pcie] = [
        "EncoderUtilization",
        "GraphicsRunningProcesses",
        "PcieThroughput",
    ]
    .map(calls);
    let rounds = calls("PowerUsage");
    // The margin is wide, because a loaded machine misses rounds while the slower periods still
    // pass.
    assert!(encoder * 4 < rounds, "{encoder} in {rounds}");
    assert!(
        lists <= rounds && pcie < rounds,
        "{lists} and {pcie} in {rounds}"
    );
    assert_eq!(scenario.calls_to(1, "nvmlDeviceGetPcieThroughput"), 0);
    assert_eq!(scenario.calls("nvmlInit"), 1);
}

#[test]
fn a_long_interval_keeps_its_readings_and_scrapes_make_no_calls() {
    let scenario = Scenario::new("gpu 0\nprocess 0 42");
    let agent = Setup::new()
        .gpus(&scenario)
        .env("VRAMSCOPE_INTERVAL", "60s")
        .start();
    agent.expect(SOURCE_UP, 1.0);
    let scrape = agent.scrape_until("the sample to be older than the 3 s grace", |scrape| {
        scrape.get(r#"vramscope_source_age_seconds{source="nvml"}"#) > Some(3.5)
    });
    assert_eq!([scrape.get(&up(0)), scrape.get(SOURCE_UP)], [Some(1.0); 2]);
    for family in [
        "hw_power_watts",
        "hw_errors_total",
        "vramscope_gpu_activity_ratio",
        "vramscope_gpu_processes",
    ] {
        assert!(scrape.has(family), "{family}");
    }
    assert_eq!(scenario.calls("nvmlDeviceGetPowerUsage"), 1);
    assert!(agent.events("vramscope.gpu.state").is_empty());
}

#[test]
fn special_characters_in_a_model_name_are_kept() {
    let scrape = once(r#"gpu 0 name="<b>a\b{x}, y</b>" minor=5"#);
    let info = scrape.all("vramscope_gpu_info")[0];
    assert_eq!(info.labels["hw_model"], r"<b>a\b{x}, y</b>");
    assert_eq!(
        [&info.labels["device"], &info.labels["minor_number"]],
        ["0", "5"]
    );
}
