//! Limits, fans and throttled time.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::TemperatureThreshold;
use nvml_wrapper_sys::bindings::NVML_POWER_SCOPE_MODULE;
use nvml_wrapper_sys::bindings::field_id::*;

use super::calls::Calls;
use super::plausible::{CELSIUS, CELSIUS_MARGIN, FAN_PERCENT, MAX_BYTES, MILLIWATTS, NANOSECONDS};
use super::readings;
use crate::model::gpu::{Clocks, TemperatureLimits, ThrottledTime};
use crate::source::gpu::nvidia::ffi;

/// The used and the total bytes.
pub(super) fn bar1(device: &Device, calls: &mut Calls) -> Option<(u64, u64)> {
    let bar1 = calls.query("BAR1", || device.bar1_memory_info())?;
    let plausible = bar1.used <= bar1.total && bar1.total <= MAX_BYTES;
    calls.check("BAR1", plausible.then_some((bar1.used, bar1.total)))
}

pub(super) fn max_clocks(device: &Device, calls: &mut Calls) -> Clocks {
    let names = [
        "top SM clock",
        "top memory clock",
        "top graphics clock",
        "top video clock",
    ];
    readings::named_clocks(calls, names, |clock| device.max_clock_info(clock))
}

pub(super) fn power_limit(device: &Device, calls: &mut Calls) -> Option<f64> {
    calls.measure("power limit", &MILLIWATTS, || device.enforced_power_limit())
}

pub(super) fn module_power(device: &Device, calls: &mut Calls) -> Option<f64> {
    let field = [("module power", NVML_FI_DEV_POWER_AVERAGE)];
    let convert = |milliwatts| MILLIWATTS.convert(milliwatts as f64);
    let [watts] = calls.fields(device, NVML_POWER_SCOPE_MODULE, field, convert);
    watts
}

pub(super) fn temperature_margin(device: &Device, calls: &mut Calls) -> Option<f64> {
    calls.measure("temperature margin", &CELSIUS_MARGIN, || {
        ffi::temperature_margin(device)
    })
}

pub(super) fn is_licensed(device: &Device, calls: &mut Calls) -> Option<bool> {
    calls.query("vGPU licence", || ffi::is_licensed(device))
}

pub(super) fn temperature_limits(device: &Device, calls: &mut Calls) -> TemperatureLimits {
    let mut read =
        |name, kind| calls.measure(name, &CELSIUS, || device.temperature_threshold(kind));
    TemperatureLimits {
        max: read("top temperature", TemperatureThreshold::GpuMax),
        slowdown: read("slowdown temperature", TemperatureThreshold::Slowdown),
        shutdown: read("shutdown temperature", TemperatureThreshold::Shutdown),
        memory_max: read("top memory temperature", TemperatureThreshold::MemoryMax),
    }
}

pub(super) fn margin_limits(device: &Device, calls: &mut Calls) -> TemperatureLimits {
    let fields = [
        ("top T.Limit", NVML_FI_DEV_TEMPERATURE_GPU_MAX_TLIMIT),
        ("slowdown T.Limit", NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT),
        ("shutdown T.Limit", NVML_FI_DEV_TEMPERATURE_SHUTDOWN_TLIMIT),
        ("top memory T.Limit", NVML_FI_DEV_TEMPERATURE_MEM_MAX_TLIMIT),
    ];
    let [max, slowdown, shutdown, memory_max] = calls.measures(device, &CELSIUS_MARGIN, fields);
    TemperatureLimits {
        max,
        slowdown,
        shutdown,
        memory_max,
    }
}

pub(super) fn fans(device: &Device, calls: &mut Calls) -> Vec<Option<f64>> {
    // Old drivers cannot count fans, but do report the first fan's speed.
    let count = calls.within("fan count", 0..=16, || device.num_fans());
    let speed = |fan| calls.measure("fan speed", &FAN_PERCENT, || device.fan_speed(fan));
    (0..count.unwrap_or(1)).map(speed).collect()
}

pub(super) fn throttled(device: &Device, calls: &mut Calls) -> ThrottledTime {
    let fields = [
        ("power-capped time", NVML_FI_DEV_PERF_POLICY_POWER),
        ("thermally capped time", NVML_FI_DEV_PERF_POLICY_THERMAL),
        ("sync boost time", NVML_FI_DEV_PERF_POLICY_SYNC_BOOST),
        ("board limit time", NVML_FI_DEV_PERF_POLICY_BOARD_LIMIT),
        (
            "low utilisation time",
            NVML_FI_DEV_PERF_POLICY_LOW_UTILIZATION,
        ),
        (
            "reliability-capped time",
            NVML_FI_DEV_PERF_POLICY_RELIABILITY,
        ),
        (
            "software slowdown time",
            NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN,
        ),
        (
            "hardware slowdown time",
            NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN,
        ),
        (
            "power brake time",
            NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN,
        ),
    ];
    let [
        power,
        thermal,
        sync_boost,
        board_limit,
        low_utilization,
        reliability,
        sw_thermal,
        hw_thermal,
        power_brake,
    ] = calls.measures(device, &NANOSECONDS, fields);
    ThrottledTime {
        power,
        thermal,
        sync_boost,
        board_limit,
        low_utilization,
        reliability,
        sw_thermal,
        hw_thermal,
        power_brake,
    }
}
