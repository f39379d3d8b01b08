//! Memory pressure and fragmentation of one device.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::numbers::null_as_nan;

/// How close a device is to running out of memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum MemoryPressureLevel {
    /// At most 70% is in use.
    Low,
    /// More than 70% is in use.
    Medium,
    /// More than 85% is in use.
    High,
    /// More than 95% is in use.
    Critical,
}

impl MemoryPressureLevel {
    /// Uses integer arithmetic, so that a usage exactly on a boundary gets the lower level.
    pub(crate) fn of(used: u64, total: u64) -> Self {
        let above = |percent: u128| u128::from(used) * 100 > u128::from(total) * percent;
        if above(95) {
            Self::Critical
        } else if above(85) {
            Self::High
        } else if above(70) {
            Self::Medium
        } else {
            Self::Low
        }
    }
}

/// A device's memory pressure at one moment. NaN (`null` in JSON) is unknown.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MemoryPressureSnapshot {
    /// When it was taken.
    #[serde(deserialize_with = "super::timestamp::required")]
    pub timestamp: DateTime<Utc>,
    /// The device, in the producer's own numbering.
    pub device_id: i32,
    /// How close the device is to full.
    pub pressure_level: MemoryPressureLevel,
    /// Free ÷ total, 0 to 1.
    #[serde(deserialize_with = "null_as_nan")]
    pub available_memory_ratio: f64,
    /// Allocations a second.
    #[serde(deserialize_with = "null_as_nan")]
    pub allocation_rate: f64,
    /// Deallocations a second.
    #[serde(deserialize_with = "null_as_nan")]
    pub deallocation_rate: f64,
    /// The producer's own measure of garbage-collection pressure.
    pub gc_pressure: Option<f64>,
    /// The signed change in the host's swap use since the previous snapshot, in bytes.
    pub swap_activity: Option<f64>,
}

/// How a pool's free memory is laid out at one moment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MemoryFragmentationSnapshot {
    /// When it was taken.
    #[serde(deserialize_with = "super::timestamp::required")]
    pub timestamp: DateTime<Utc>,
    /// The device, in the producer's own numbering.
    pub device_id: i32,
    /// The pool's capacity in bytes.
    pub total_memory: usize,
    /// Bytes that no allocation holds.
    pub free_memory: usize,
    /// The size of the largest contiguous free block.
    pub largest_free_block: Option<usize>,
    /// The producer's overall measure, 0 to 1. vramscope uses the external fragmentation.
    pub fragmentation_ratio: Option<f64>,
    /// The size of each free block. The list is empty if there are no free blocks.
    pub free_block_distribution: Option<Vec<usize>>,
    /// 1 − largest free block ÷ free bytes.
    pub external_fragmentation: Option<f64>,
    /// 1 − requested bytes ÷ held bytes.
    pub internal_fragmentation: Option<f64>,
}

/// 1 − `part` ÷ `whole`, the formula of both fragmentation ratios. `None` if `whole` is 0 or is
/// smaller than `part`.
pub(crate) fn shortfall(part: u64, whole: u64) -> Option<f64> {
    (whole > 0 && part <= whole).then(|| 1.0 - part as f64 / whole as f64)
}
