//! The pools that count as one where ranks are folded into their workload.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::gpu::GpuId;
use super::pushed::Owner;
use super::status::is_source_name;
use crate::client::records::pool::PoolStats;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct PoolGroup {
    pub owner: Arc<Owner>,
    /// What the members' source names have in common.
    pub source: String,
    pub device: String,
    /// Ranks that each see one GPU all call it device 0.
    pub gpu: Option<GpuId>,
}

impl PoolGroup {
    pub fn of(owner: &Arc<Owner>, source: &str, device: &str, gpu: Option<&GpuId>) -> Self {
        Self {
            owner: owner.clone(),
            source: stem(source).to_owned(),
            device: device.to_owned(),
            gpu: gpu.cloned(),
        }
    }
}

/// The words before the first that has a digit, since that may be a rank, a pid or a random id.
fn stem(source: &str) -> &str {
    let stem = match source.split_once(|c: char| c.is_ascii_digit()) {
        Some((before, _)) => before
            .trim_end_matches(char::is_alphabetic)
            .trim_end_matches(|c: char| !c.is_alphabetic()),
        None => source,
    };
    if stem.is_empty() || is_source_name(stem.trim()) {
        return "app";
    }
    stem
}

/// The counters of a pool record.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct PoolCounters(pub [u64; 5]);

impl PoolCounters {
    /// The record's fields, in the order of the array.
    pub fn fields(pool: &mut PoolStats) -> [&mut Option<u64>; 5] {
        [
            &mut pool.allocations_total,
            &mut pool.deallocations_total,
            &mut pool.allocated_bytes_total,
            &mut pool.ooms_total,
            &mut pool.retries_total,
        ]
    }
}
