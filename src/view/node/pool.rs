//! The figures that allocators send, in the node's document.

use serde::{Deserialize, Serialize};

use super::holder::WorkloadEntry;
use crate::model::gpu::{Gpu, GpuId};
use crate::model::pushed::Producer;
use crate::view::pool::Pool;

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
        let mut pools = Pool::largest_first(producers);
        // A pressure record has none of an entry's figures.
        pools.retain(|pool| pool.stats.is_some() || pool.layout.is_some());
        let largest = pools.iter().take(MAX_POOLS);
        Self {
            largest: largest.map(|pool| entry(pool, gpus)).collect(),
            omitted: pools.len().saturating_sub(MAX_POOLS) as u64,
        }
    }
}

fn entry(pool: &Pool, gpus: &[Gpu]) -> PoolEntry {
    let (reserved_bytes, active_bytes) = pool.reserved_and_live();
    PoolEntry {
        source: pool.producer.source.clone(),
        workload: WorkloadEntry::of(&pool.producer.owner.workload),
        device: pool.device.to_owned(),
        hw_id: pool.gpu.map(|id| whole_gpu(id, gpus).to_string()),
        reserved_bytes,
        active_bytes,
        peak_bytes: pool.stats.and_then(|it| it.peak_bytes),
        stranded_bytes: pool.stats.and_then(|it| it.stranded_bytes),
        largest_free_block_bytes: pool.largest_free_block(),
        ooms_total: pool.stats.and_then(|it| it.ooms_total),
        retries_total: pool.stats.and_then(|it| it.retries_total),
    }
}

fn whole_gpu<'a>(id: &'a GpuId, gpus: &'a [Gpu]) -> &'a GpuId {
    let is_named = |gpu: &&Gpu| {
        gpu.identity.uuid == *id || (gpu.mig_instances().iter()).any(|it| it.identity.uuid == *id)
    };
    let gpu = gpus.iter().find(is_named);
    gpu.map_or(id, |gpu| &gpu.identity.uuid)
}
