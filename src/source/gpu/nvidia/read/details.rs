//! Limits, fans, throttled time and the health of the memory.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::TemperatureThreshold;
use nvml_wrapper_sys::bindings::field_id::*;

use super::calls::{Calls, NvmlField};
use super::links::LinkReader;
use super::plausible::{CELSIUS, CELSIUS_MARGIN, FAN_PERCENT, MAX_BYTES, MILLIWATTS, NANOSECONDS};
use super::readings;
use crate::model::gpu::{
    ErrorCounts, GpuDetails, MemoryHealth, RecoveryAction, TemperatureLimits, ThrottledTime,
};
use crate::source::gpu::nvidia::ffi;

const ECC_MODE: NvmlField = ("ECC mode", NVML_FI_DEV_ECC_CURRENT);
const PENDING_REMAPS: NvmlField = ("pending remaps", NVML_FI_DEV_REMAPPED_PENDING);
const FAILED_REMAPS: NvmlField = ("failed remaps", NVML_FI_DEV_REMAPPED_FAILURE);
const RETIREMENTS: NvmlField = ("pending retirements", NVML_FI_DEV_RETIRED_PENDING);
const CORRECTED_ECC: NvmlField = ("corrected ECC errors", NVML_FI_DEV_ECC_SBE_VOL_TOTAL);
const UNCORRECTED_ECC: NvmlField = ("uncorrected ECC errors", NVML_FI_DEV_ECC_DBE_VOL_TOTAL);
const RECOVERY_ACTION: NvmlField = ("recovery action", NVML_FI_DEV_GET_GPU_RECOVERY_ACTION);

pub fn read(device: &Device, calls: &mut Calls, links: &mut LinkReader) -> GpuDetails {
    let bar1 = calls.query("BAR1", || device.bar1_memory_info());
    let bar1 = bar1.and_then(|bar1| {
        let plausible = bar1.used <= bar1.total && bar1.total <= MAX_BYTES;
        calls.check("BAR1", plausible.then_some(bar1))
    });
    let clock_names = [
        "top SM clock",
        "top memory clock",
        "top graphics clock",
        "top video clock",
    ];
    let memory_health = memory_health(device, calls);
    let recovery_action = recovery_action(device, calls);
    let health_unread = calls.field_failed(UNCORRECTED_ECC, memory_health.ecc.uncorrected)
        || calls.field_failed(PENDING_REMAPS, memory_health.remap_pending)
        || calls.field_failed(FAILED_REMAPS, memory_health.remap_failed)
        || calls.field_failed(RETIREMENTS, memory_health.retirement_pending)
        || calls.field_failed(RECOVERY_ACTION, recovery_action);
    GpuDetails {
        power_limit: calls.measure("power limit", &MILLIWATTS, || device.enforced_power_limit()),
        max_clocks: readings::clocks(calls, clock_names, |clock| device.max_clock_info(clock)),
        temperature_limits: temperature_limits(device, calls),
        temperature_margin: calls.measure("temperature margin", &CELSIUS_MARGIN, || {
            ffi::temperature_margin(device)
        }),
        margin_limits: margin_limits(device, calls),
        fans: fans(device, calls),
        bar1_used: bar1.as_ref().map(|bar1| bar1.used),
        bar1_total: bar1.map(|bar1| bar1.total),
        throttled: throttled(device, calls),
        pcie: links.pcie(device, calls),
        nvlink: links.nvlink(device, calls),
        memory_health,
        recovery_action,
        health_unread,
        licensed: calls.query("vGPU licence", || ffi::is_licensed(device)),
    }
}

fn temperature_limits(device: &Device, calls: &mut Calls) -> TemperatureLimits {
    let mut read =
        |name, kind| calls.measure(name, &CELSIUS, || device.temperature_threshold(kind));
    TemperatureLimits {
        max: read("top temperature", TemperatureThreshold::GpuMax),
        slowdown: read("slowdown temperature", TemperatureThreshold::Slowdown),
        shutdown: read("shutdown temperature", TemperatureThreshold::Shutdown),
        memory_max: read("top memory temperature", TemperatureThreshold::MemoryMax),
    }
}

fn margin_limits(device: &Device, calls: &mut Calls) -> TemperatureLimits {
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

fn fans(device: &Device, calls: &mut Calls) -> Vec<Option<f64>> {
    // Old drivers cannot count fans, but do report the first fan's speed.
    let count = calls.within("fan count", 0..=16, || device.num_fans());
    let speed = |fan| calls.measure("fan speed", &FAN_PERCENT, || device.fan_speed(fan));
    (0..count.unwrap_or(1)).map(speed).collect()
}

fn throttled(device: &Device, calls: &mut Calls) -> ThrottledTime {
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

fn memory_health(device: &Device, calls: &mut Calls) -> MemoryHealth {
    let flags = [ECC_MODE, PENDING_REMAPS, FAILED_REMAPS, RETIREMENTS];
    let [ecc_enabled, remap_pending, remap_failed, retirement_pending] =
        calls.counts(device, flags).map(|flag| Some(flag? != 0));
    let mut pair = |corrected, uncorrected| {
        let [corrected, uncorrected] = calls.counts(device, [corrected, uncorrected]);
        ErrorCounts {
            corrected,
            uncorrected,
        }
    };
    MemoryHealth {
        ecc_enabled,
        ecc: pair(CORRECTED_ECC, UNCORRECTED_ECC),
        ecc_lifetime: pair(
            (
                "lifetime corrected ECC errors",
                NVML_FI_DEV_ECC_SBE_AGG_TOTAL,
            ),
            (
                "lifetime uncorrected ECC errors",
                NVML_FI_DEV_ECC_DBE_AGG_TOTAL,
            ),
        ),
        remapped_rows: pair(
            ("one-bit remapped rows", NVML_FI_DEV_REMAPPED_COR),
            ("two-bit remapped rows", NVML_FI_DEV_REMAPPED_UNC),
        ),
        remap_pending,
        remap_failed,
        retired_pages: pair(
            ("one-bit retired pages", NVML_FI_DEV_RETIRED_SBE),
            ("two-bit retired pages", NVML_FI_DEV_RETIRED_DBE),
        ),
        retirement_pending,
    }
}

fn recovery_action(device: &Device, calls: &mut Calls) -> Option<RecoveryAction> {
    let [action] = calls.counts(device, [RECOVERY_ACTION]);
    Some(match action? {
        0 => RecoveryAction::None,
        1 => RecoveryAction::Reset,
        2 => RecoveryAction::Reboot,
        3 => RecoveryAction::DrainPeerTraffic,
        4 => RecoveryAction::DrainAndReset,
        _ => RecoveryAction::Other,
    })
}
