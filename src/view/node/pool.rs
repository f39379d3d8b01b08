//! The figures that allocators send, in the node's document.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::holder::WorkloadEntry;
use crate::model::gpu::{Gpu, GpuId};
use crate::model::pushed::{Producer, PushedDevice};

const MAX_POOLS: usize = 256;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct PoolList {
    pub largest: Vec<PoolEntry>,
    pub omitted: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct PoolEntry {
    pub source: String,
    pub workload: Option<WorkloadEntry>,
    /// In the sender's own numbering.
    pub device: String,
    /// The GPU that the sender named, or the GPU of the MIG instance that it named.
    pub hw_id: Option<String>,
    pub reserved_bytes: Option<u64>,
    pub active_bytes: Option<u64>,
    pub peak_bytes: Option<u64>,
    pub stranded_bytes: Option<u64>,
    pub largest_free_block_bytes: Option<u64>,
    pub ooms_total: Option<u64>,
    pub retries_total: Option<u64>,
}

impl PoolList {
    pub(super) fn of(producers: &[Producer], gpus: &[Gpu]) -> Self {
        let mut largest = Vec::new();
        for producer in producers.iter().filter(|producer| !producer.has_ended) {
            let devices = producer.devices.iter();
            largest.extend(devices.filter_map(|(name, it)| entry(producer, name, it, gpus)));
        }
        largest.sort_by_key(|pool| Reverse(pool.reserved_bytes));
        let omitted = largest.len().saturating_sub(MAX_POOLS) as u64;
        largest.truncate(MAX_POOLS);
        Self { largest, omitted }
    }
}

/// What the pool record leaves out is taken from the fragmentation record.
fn entry(producer: &Producer, name: &str, sent: &PushedDevice, gpus: &[Gpu]) -> Option<PoolEntry> {
    let (pool, blocks) = (sent.pool.as_deref(), sent.fragmentation.as_deref());
    if pool.is_none() && blocks.is_none() {
        return None;
    }
    let named = (pool.and_then(|it| it.gpu.as_ref())).or_else(|| blocks?.gpu.as_ref());
    let (pool, blocks) = (
        pool.map(|it| &it.record),
        blocks.map(|it| &it.record.snapshot),
    );
    let active = || Some(blocks?.total_memory.checked_sub(blocks?.free_memory)? as u64);
    Some(PoolEntry {
        source: producer.source.clone(),
        workload: WorkloadEntry::of(&producer.owner.workload),
        device: name.to_owned(),
        hw_id: named.map(|id| whole_gpu(id, gpus).to_string()),
        reserved_bytes: (pool.and_then(|it| it.reserved_bytes))
            .or(blocks.map(|it| it.total_memory as u64)),
        active_bytes: pool.and_then(|it| it.active_bytes).or_else(active),
        peak_bytes: pool.and_then(|it| it.peak_bytes),
        stranded_bytes: pool.and_then(|it| it.stranded_bytes),
        largest_free_block_bytes: blocks.and_then(|it| Some(it.largest_free_block? as u64)),
        ooms_total: pool.and_then(|it| it.ooms_total),
        retries_total: pool.and_then(|it| it.retries_total),
    })
}

fn whole_gpu<'a>(id: &'a GpuId, gpus: &'a [Gpu]) -> &'a GpuId {
    let is_named = |gpu: &&Gpu| {
        gpu.identity.uuid == *id || (gpu.mig_instances().iter()).any(|it| it.identity.uuid == *id)
    };
    let gpu = gpus.iter().find(is_named);
    gpu.map_or(id, |gpu| &gpu.identity.uuid)
}
