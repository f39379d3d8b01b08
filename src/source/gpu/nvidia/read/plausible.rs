//! The ranges of plausible values, in NVML's units.

use crate::model::gpu::Memory;
use crate::source::gpu::scale::{Scale, scale};

pub const CELSIUS: Scale = scale(1.0..=200.0, 1.0, 1.0);
pub const MILLIWATTS: Scale = scale(1.0..=1e7, 1.0, 1e3);
pub const MEGAHERTZ: Scale = scale(0.0..=1e5, 1e6, 1.0);
pub(super) const FAN_PERCENT: Scale = scale(0.0..=250.0, 1.0, 100.0);
pub(super) const CELSIUS_MARGIN: Scale = scale(-200.0..=200.0, 1.0, 1.0);
pub(super) const MILLIJOULES: Scale = scale(0.0..=1e17, 1.0, 1e3);
pub(super) const NANOSECONDS: Scale = scale(0.0..=1e18, 1.0, 1e9);
pub(super) const KIB_PER_SECOND: Scale = scale(0.0..=1e9, 1024.0, 1.0);
pub(super) const MIB_PER_SECOND: Scale = scale(0.0..=1e8, 1_048_576.0, 1.0);

/// GPM divides two counters that are not sampled together, so a full share can pass 100 slightly.
pub(super) const GPM_PERCENT: Scale = scale(0.0..=110.0, 1.0, 100.0);

/// A pebibyte.
pub(super) const MAX_BYTES: u64 = 1 << 50;

pub fn memory(memory: Memory) -> Option<Memory> {
    let reserved = memory.reserved.unwrap_or(0);
    let largest_part = memory.used.max(memory.free).max(reserved);
    (largest_part <= memory.total && memory.total <= MAX_BYTES).then_some(memory)
}

/// The driver sets all 32 or 64 bits to mean "not available".
pub(super) fn count(value: i128) -> Option<u64> {
    let count = u64::try_from(value).ok()?;
    (count != u64::from(u32::MAX) && count < 1 << 63).then_some(count)
}
