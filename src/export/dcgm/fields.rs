//! The DCGM fields that the native families can supply exactly.

use super::entities::LabelFilter;
use crate::metrics::catalog::gpu::device::*;
use crate::metrics::catalog::gpu::health::*;
use crate::metrics::catalog::gpu::links::*;
use crate::metrics::catalog::gpu::mig;
use crate::metrics::catalog::labels::{ENGINE, ERROR_TYPE, HW_ID, HW_MODEL, REASON, TASK};
use crate::metrics::catalog::{Label, Metric};
use DcgmUnit::*;
use FieldSource::*;

#[derive(Debug)]
pub(super) struct DcgmField {
    /// The usual name, then any from DCGM 4.6 or dcgm-exporter 1.x, all without `DCGM_`.
    names: &'static [&'static str],
    pub source: FieldSource,
    pub unit: DcgmUnit,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum FieldSource {
    /// The series of a GPU family that has these labels.
    Gpu(&'static Metric, LabelFilter<'static>),
    /// Like `Gpu`, but a MIG instance's value comes from the second family.
    Partitioned(&'static Metric, &'static Metric, LabelFilter<'static>),
    UsedRatio,
    NvLinkBothWays,
    ClockEventBits,
    LastXid,
}

/// The unit that DCGM uses. The native families use base units.
#[derive(Debug, Clone, Copy)]
pub(super) enum DcgmUnit {
    Same,
    Percent,
    Thousandths,
    Nanoseconds,
    Megahertz,
    Mebibytes,
    ThousandKibibytes,
}

impl DcgmUnit {
    /// Rounding restores the driver's whole numbers. Sizes are truncated, as in DCGM.
    pub fn convert(self, value: f64) -> f64 {
        match self {
            Same => value,
            Percent => (value * 1e2).round(),
            Thousandths => (value * 1e3).round(),
            Nanoseconds => (value * 1e9).round(),
            Megahertz => (value / 1e6).round(),
            Mebibytes => (value / f64::from(1 << 20)).trunc(),
            ThousandKibibytes => (value / 1_024_000.0).trunc(),
        }
    }
}

/// `name` has no `DCGM_` prefix.
pub(super) fn series_field(name: &str) -> Option<&'static DcgmField> {
    FIELDS.iter().find(|field| {
        field
            .names
            .iter()
            .any(|known| known.eq_ignore_ascii_case(name))
    })
}

/// The label of `vramscope_gpu_info` that holds the field. `name` has no `DCGM_` prefix.
pub(super) fn label_field(name: &str) -> Option<Label> {
    match name.to_ascii_uppercase().as_str() {
        "FI_DRIVER_VERSION" | "FI_SYSTEM_DRIVER_VERSION" => Some(DRIVER_VERSION),
        "FI_DEV_NAME" => Some(HW_MODEL),
        "FI_DEV_UUID" => Some(HW_ID),
        "FI_DEV_MINOR_NUMBER" => Some(MINOR_NUMBER),
        "FI_DEV_PCI_BUSID" => Some(PCI_BUS_ID),
        _ => None,
    }
}

const fn field(names: &'static [&'static str], source: FieldSource, unit: DcgmUnit) -> DcgmField {
    DcgmField {
        names,
        source,
        unit,
    }
}

#[rustfmt::skip]
static FIELDS: &[DcgmField] = &[
    field(&["FI_DEV_SM_CLOCK", "sm_clock"], Gpu(&CLOCK, &[(CLOCK_NAME, "sm")]), Megahertz),
    field(&["FI_DEV_MEM_CLOCK", "memory_clock"], Gpu(&CLOCK, &[(CLOCK_NAME, "memory")]), Megahertz),
    field(&["FI_DEV_MEMORY_TEMP", "FI_DEV_MEMORY_TEMP_CELSIUS", "memory_temp"], Gpu(&TEMPERATURE, &[(SENSOR, "memory")]), Same),
    field(&["FI_DEV_GPU_TEMP", "FI_DEV_GPU_TEMP_CELSIUS", "gpu_temp"], Gpu(&TEMPERATURE, &[(SENSOR, "gpu")]), Same),
    field(&["FI_DEV_POWER_USAGE", "FI_DEV_BOARD_POWER_WATTS", "power_usage"], Gpu(&POWER, &[]), Same),
    field(&["FI_DEV_TOTAL_ENERGY_CONSUMPTION", "total_energy_consumption"], Gpu(&ENERGY, &[]), Thousandths),
    field(&["FI_DEV_PCIE_REPLAY_COUNTER", "FI_DEV_PCIE_REPLAY_TOTAL", "pcie_replay_counter"], Gpu(&PCIE_REPLAYS, &[]), Same),
    field(&["FI_DEV_GPU_UTIL", "FI_DEV_GPU_UTIL_RATIO", "gpu_utilization"], Gpu(&UTILIZATION, &[(TASK, "general")]), Percent),
    field(&["FI_DEV_MEM_COPY_UTIL", "mem_copy_utilization"], Gpu(&MEMORY_BUSY, &[]), Percent),
    field(&["FI_DEV_ENC_UTIL", "enc_utilization"], Gpu(&UTILIZATION, &[(TASK, "encoder")]), Percent),
    field(&["FI_DEV_DEC_UTIL", "dec_utilization"], Gpu(&UTILIZATION, &[(TASK, "decoder")]), Percent),
    field(&["FI_DEV_XID_ERRORS", "FI_DEV_XID_ERROR", "xid_errors"], LastXid, Same),
    field(&["FI_DEV_FB_FREE", "fb_free"], Partitioned(&MEMORY_FREE, &mig::MEMORY_FREE, &[]), Mebibytes),
    field(&["FI_DEV_FB_USED", "fb_used"], Partitioned(&MEMORY_USAGE, &mig::MEMORY_USAGE, &[]), Mebibytes),
    field(&["FI_DEV_FB_RESERVED"], Partitioned(&MEMORY_RESERVED, &mig::MEMORY_RESERVED, &[]), Mebibytes),
    field(&["FI_DEV_NVLINK_BANDWIDTH_TOTAL", "FI_DEV_NVLINK_THROUGHPUT_TOTAL", "nvlink_bandwidth_total"], NvLinkBothWays, ThousandKibibytes),
    field(&["FI_DEV_VGPU_LICENSE_STATUS"], Gpu(&LICENSED, &[]), Same),
    field(&["FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", "FI_DEV_ROW_REMAP_UNCORRECTABLE_TOTAL"], Gpu(&REMAPPED_ROWS, &[(ERROR_TYPE, "uncorrected")]), Same),
    field(&["FI_DEV_CORRECTABLE_REMAPPED_ROWS", "FI_DEV_ROW_REMAP_CORRECTABLE_TOTAL"], Gpu(&REMAPPED_ROWS, &[(ERROR_TYPE, "corrected")]), Same),
    field(&["FI_DEV_ROW_REMAP_FAILURE", "FI_DEV_ROW_REMAP_FAILED"], Gpu(&REMAP_FAILED, &[]), Same),
    field(&["FI_PROF_GR_ENGINE_ACTIVE", "FI_PROF_GR_ENGINE_UTIL_RATIO"], Partitioned(&ACTIVITY, &mig::ACTIVITY, &[(ENGINE, "graphics")]), Same),
    field(&["FI_PROF_PIPE_TENSOR_ACTIVE", "FI_PROF_TENSOR_UTIL_RATIO"], Partitioned(&ACTIVITY, &mig::ACTIVITY, &[(ENGINE, "tensor")]), Same),
    field(&["FI_PROF_DRAM_ACTIVE", "FI_PROF_DRAM_UTIL_RATIO"], Partitioned(&ACTIVITY, &mig::ACTIVITY, &[(ENGINE, "dram")]), Same),
    field(&["FI_PROF_PCIE_TX_BYTES"], Gpu(&PCIE_THROUGHPUT, &[(DIRECTION, "transmit")]), Same),
    field(&["FI_PROF_PCIE_RX_BYTES"], Gpu(&PCIE_THROUGHPUT, &[(DIRECTION, "receive")]), Same),
    field(&["FI_DEV_FB_TOTAL", "fb_total"], Partitioned(&MEMORY_LIMIT, &mig::MEMORY_LIMIT, &[]), Mebibytes),
    field(&["FI_DEV_FB_USED_PERCENT"], UsedRatio, Same),
    field(&["FI_DEV_BAR1_TOTAL"], Gpu(&BAR1_LIMIT, &[]), Mebibytes),
    field(&["FI_DEV_BAR1_USED"], Gpu(&BAR1_USAGE, &[]), Mebibytes),
    field(&["FI_DEV_VIDEO_CLOCK"], Gpu(&CLOCK, &[(CLOCK_NAME, "video")]), Megahertz),
    field(&["FI_DEV_MAX_SM_CLOCK"], Gpu(&CLOCK_LIMIT, &[(CLOCK_NAME, "sm")]), Megahertz),
    field(&["FI_DEV_MAX_MEM_CLOCK"], Gpu(&CLOCK_LIMIT, &[(CLOCK_NAME, "memory")]), Megahertz),
    field(&["FI_DEV_CLOCK_THROTTLE_REASONS", "FI_DEV_CLOCKS_EVENT_REASONS"], ClockEventBits, Same),
    field(&["FI_DEV_PSTATE"], Gpu(&PERFORMANCE_STATE, &[]), Same),
    field(&["FI_DEV_FAN_SPEED"], Gpu(&FAN_SPEED, &[(FAN, "0")]), Percent),
    field(&["FI_DEV_ENFORCED_POWER_LIMIT"], Gpu(&POWER_LIMIT, &[]), Same),
    field(&["FI_DEV_SLOWDOWN_TEMP"], Gpu(&TEMPERATURE_LIMIT, &[(LIMIT_TYPE, "throttled")]), Same),
    field(&["FI_DEV_SHUTDOWN_TEMP"], Gpu(&TEMPERATURE_LIMIT, &[(LIMIT_TYPE, "high.critical")]), Same),
    field(&["FI_DEV_PCIE_LINK_GEN"], Gpu(&PCIE_GENERATION, &[]), Same),
    field(&["FI_DEV_PCIE_LINK_WIDTH"], Gpu(&PCIE_LANES, &[]), Same),
    field(&["FI_DEV_POWER_VIOLATION", "power_violation"], Gpu(&THROTTLED, &[(REASON, "power")]), Nanoseconds),
    field(&["FI_DEV_THERMAL_VIOLATION", "thermal_violation"], Gpu(&THROTTLED, &[(REASON, "thermal")]), Nanoseconds),
    field(&["FI_DEV_SYNC_BOOST_VIOLATION", "sync_boost_violation"], Gpu(&THROTTLED, &[(REASON, "sync_boost")]), Nanoseconds),
    field(&["FI_DEV_BOARD_LIMIT_VIOLATION", "board_limit_violation"], Gpu(&THROTTLED, &[(REASON, "board_limit")]), Nanoseconds),
    field(&["FI_DEV_LOW_UTIL_VIOLATION", "low_util_violation"], Gpu(&THROTTLED, &[(REASON, "low_utilization")]), Nanoseconds),
    field(&["FI_DEV_RELIABILITY_VIOLATION", "reliability_violation"], Gpu(&THROTTLED, &[(REASON, "reliability")]), Nanoseconds),
    field(&["FI_DEV_ECC_SBE_VOL_TOTAL", "ecc_sbe_volatile_total"], Gpu(&ECC_ERRORS, &[(ERROR_TYPE, "corrected")]), Same),
    field(&["FI_DEV_ECC_DBE_VOL_TOTAL", "ecc_dbe_volatile_total"], Gpu(&ECC_ERRORS, &[(ERROR_TYPE, "uncorrected")]), Same),
    field(&["FI_DEV_ECC_SBE_AGG_TOTAL", "ecc_sbe_aggregate_total"], Gpu(&ECC_LIFETIME_ERRORS, &[(ERROR_TYPE, "corrected")]), Same),
    field(&["FI_DEV_ECC_DBE_AGG_TOTAL", "ecc_dbe_aggregate_total"], Gpu(&ECC_LIFETIME_ERRORS, &[(ERROR_TYPE, "uncorrected")]), Same),
    field(&["FI_DEV_RETIRED_SBE", "retired_pages_sbe"], Gpu(&RETIRED_PAGES, &[(ERROR_TYPE, "corrected")]), Same),
    field(&["FI_DEV_RETIRED_DBE", "retired_pages_dbe"], Gpu(&RETIRED_PAGES, &[(ERROR_TYPE, "uncorrected")]), Same),
    field(&["FI_DEV_RETIRED_PENDING", "retired_pages_pending"], Gpu(&RETIREMENT_PENDING, &[]), Same),
    field(&["FI_DEV_ROW_REMAP_PENDING"], Gpu(&REMAP_PENDING, &[]), Same),
    field(&["FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL", "nvlink_flit_crc_error_count_total"], Gpu(&NVLINK_ERRORS, &[(ERROR_TYPE, "crc_flit")]), Same),
    field(&["FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL", "nvlink_data_crc_error_count_total"], Gpu(&NVLINK_ERRORS, &[(ERROR_TYPE, "crc_data")]), Same),
    field(&["FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL", "nvlink_replay_error_count_total"], Gpu(&NVLINK_ERRORS, &[(ERROR_TYPE, "replay")]), Same),
    field(&["FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL", "nvlink_recovery_error_count_total"], Gpu(&NVLINK_ERRORS, &[(ERROR_TYPE, "recovery")]), Same),
    field(&["FI_PROF_SM_ACTIVE"], Partitioned(&ACTIVITY, &mig::ACTIVITY, &[(ENGINE, "sm")]), Same),
    field(&["FI_PROF_SM_OCCUPANCY"], Partitioned(&SM_OCCUPANCY, &mig::SM_OCCUPANCY, &[]), Same),
    field(&["FI_PROF_PIPE_FP64_ACTIVE"], Partitioned(&ACTIVITY, &mig::ACTIVITY, &[(ENGINE, "fp64")]), Same),
    field(&["FI_PROF_PIPE_FP32_ACTIVE"], Partitioned(&ACTIVITY, &mig::ACTIVITY, &[(ENGINE, "fp32")]), Same),
    field(&["FI_PROF_PIPE_FP16_ACTIVE"], Partitioned(&ACTIVITY, &mig::ACTIVITY, &[(ENGINE, "fp16")]), Same),
    field(&["FI_PROF_NVLINK_TX_BYTES"], Gpu(&NVLINK_THROUGHPUT, &[(DIRECTION, "transmit")]), Same),
    field(&["FI_PROF_NVLINK_RX_BYTES"], Gpu(&NVLINK_THROUGHPUT, &[(DIRECTION, "receive")]), Same),
];
