//! The library's `NvmlDevice`.

use std::env;
use std::process::Command;

use vramscope::{DeviceSnapshot, GpuError, NvmlDevice};

use crate::support::outcome;
use crate::support::standin::{self, SCENARIO_VARIABLE, Scenario};

const MACHINE: &str = "gpu 0 model=t4 utilization=31
    gpu 1 model=gb10
    gpu 2 power=UNKNOWN
    gpu 3 utilization=808334905";
const RERUN: &str = "VRAMSCOPE_TEST_RERUN";

#[test]
fn a_snapshot_has_the_supported_readings_and_names_a_failed_one() {
    // The stand-in reads a variable, which a test can safely set only for a new process.
    if env::var_os(RERUN).is_none() {
        let scenario = Scenario::new(MACHINE);
        let mut rerun = Command::new(env::current_exe().unwrap());
        rerun.arg("nvidia::snapshot::a_snapshot_has");
        let (_, stdout, stderr) = outcome(
            rerun
                .env(RERUN, "1")
                .env(SCENARIO_VARIABLE, scenario.path()),
        );
        assert!(stdout.contains("ok. 1 passed"), "{stdout}{stderr}");
        return;
    }
    let capture =
        |index| DeviceSnapshot::capture(&NvmlDevice::open_with_library(index, standin::library())?);

    let t4 = capture(0).unwrap();
    assert_eq!(t4.device_id.to_string(), "NVIDIA:0");
    assert_eq!(
        (t4.memory_used_bytes, t4.memory_total_bytes),
        (1032 << 20, 15360 << 20)
    );
    assert_eq!(
        (t4.compute_utilization, t4.temperature_c, t4.power_watts),
        (31.0, 40.0, 26.78)
    );
    assert_eq!(t4.clock_mhz, 585);
    assert_eq!(capture(1).unwrap().memory_total_bytes, 0);

    let failure = |index| capture(index).unwrap_err().to_string();
    assert!(failure(2).starts_with("cannot read power_watts"));
    assert!(failure(3).contains("808334905, which cannot be true"));
    assert!(failure(4).ends_with("there is no NVIDIA GPU 4"));
}

#[test]
fn a_missing_library_is_an_error_that_names_it() {
    let error = NvmlDevice::open_with_library(0, "/nowhere/libnvidia-ml.so.1").unwrap_err();
    assert!(
        matches!(&error, GpuError::DeviceInit(cause) if cause.contains("/nowhere/")),
        "{error}"
    );
}
