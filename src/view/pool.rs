//! Joins the records of a producer's device into pools, for the status page and the node's document.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use crate::client::records::memory::{MemoryFragmentationSnapshot, MemoryPressureSnapshot};
use crate::client::records::pool::PoolStats;
use crate::model::gpu::GpuId;
use crate::model::pushed::{Producer, Pushed, PushedDevice};

pub(super) struct Pool<'a> {
    pub producer: &'a Producer,
    /// In the producer's own numbering.
    pub device: &'a str,
    pub gpu: Option<&'a GpuId>,
    pub stats: Option<&'a PoolStats>,
    pub layout: Option<&'a MemoryFragmentationSnapshot>,
    pub pressure: Option<&'a MemoryPressureSnapshot>,
}

impl<'a> Pool<'a> {
    /// The pools of the producers that have not ended.
    pub fn largest_first(producers: &'a [Producer]) -> Vec<Self> {
        let mut pools = Vec::new();
        for producer in producers.iter().filter(|producer| !producer.has_ended) {
            for (name, device) in &producer.devices {
                pools.extend(Self::all_of(producer, name, device));
            }
        }
        pools.sort_by_key(|pool| Reverse(pool.reserved_and_live()));
        pools
    }

    /// A record of any kind can name the GPU for all of them. Records that name different GPUs are
    /// about different pools, and then a record that names none belongs to neither.
    fn all_of(producer: &'a Producer, name: &'a str, device: &'a PushedDevice) -> Vec<Self> {
        let named = [
            device.pool.as_ref().map(|it| it.gpu.as_ref()),
            device.fragmentation.as_ref().map(|it| it.gpu.as_ref()),
            device.pressure.as_ref().map(|it| it.gpu.as_ref()),
        ];
        let mut gpus: BTreeSet<_> = named.into_iter().flatten().collect();
        if gpus.iter().flatten().count() == 1 {
            gpus.remove(&None);
        }
        let is_one_pool = gpus.len() == 1;
        let pools = gpus.into_iter().map(|gpu| {
            let is_own = |named: Option<&GpuId>| is_one_pool || named == gpu;
            Self {
                producer,
                device: name,
                gpu,
                stats: record_if(&device.pool, is_own),
                layout: record_if(&device.fragmentation, is_own).map(|it| &it.snapshot),
                pressure: record_if(&device.pressure, is_own),
            }
        });
        pools
            .filter(|it| it.stats.is_some() || it.layout.is_some() || it.pressure.is_some())
            .collect()
    }

    /// The fragmentation record supplies what the pool record leaves out, unless that would make
    /// more bytes live than reserved.
    pub fn reserved_and_live(&self) -> (Option<u64>, Option<u64>) {
        let reserved = self.stats.and_then(|it| it.reserved_bytes);
        let live = self.stats.and_then(|it| it.active_bytes);
        let Some(layout) = self.layout else {
            return (reserved, live);
        };
        let total = layout.total_memory as u64;
        let in_use = total.saturating_sub(layout.free_memory as u64);
        match (reserved.unwrap_or(total), live.unwrap_or(in_use)) {
            (reserved, live) if live <= reserved => (Some(reserved), Some(live)),
            _ => (reserved, live),
        }
    }

    pub fn largest_free_block(&self) -> Option<u64> {
        Some(self.layout?.largest_free_block? as u64)
    }
}

fn record_if<T>(
    slot: &Option<Arc<Pushed<T>>>,
    is_own: impl Fn(Option<&GpuId>) -> bool,
) -> Option<&T> {
    let pushed = slot.as_deref()?;
    is_own(pushed.gpu.as_ref()).then_some(&pushed.record)
}
