//! The table of pools, in which a row joins the records of one producer's device.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::value::{PageValue, TableRow, gpu_label, workload_label};
use crate::client::records::memory::{MemoryFragmentationSnapshot, MemoryPressureSnapshot};
use crate::client::records::pool::PoolStats;
use crate::model::gpu::{Gpu, GpuId};
use crate::model::pushed::{Owner, Peer, Producer, Pushed, PushedDevice};

const MAX_POOLS: usize = 100;

pub(super) struct PoolTable {
    /// The largest pools, largest first.
    pub rows: Vec<TableRow>,
    pub total: usize,
}

pub(super) fn table(producers: &[Producer], gpus: &[Gpu]) -> PoolTable {
    let mut pools = Vec::new();
    for producer in producers.iter().filter(|producer| !producer.has_ended) {
        for (name, device) in &producer.devices {
            pools.extend(Pool::all_of(producer, name, device));
        }
    }
    pools.sort_by_key(|pool| Reverse(pool.reserved_and_live()));
    let largest = pools.iter().take(MAX_POOLS);
    PoolTable {
        rows: largest.map(|pool| pool.row(gpus)).collect(),
        total: pools.len(),
    }
}

struct Pool<'a> {
    producer: &'a Producer,
    /// In the producer's own numbering.
    device: &'a str,
    gpu: Option<&'a GpuId>,
    stats: Option<&'a PoolStats>,
    layout: Option<&'a MemoryFragmentationSnapshot>,
    pressure: Option<&'a MemoryPressureSnapshot>,
}

impl<'a> Pool<'a> {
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
    fn reserved_and_live(&self) -> (Option<u64>, Option<u64>) {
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

    fn row(&self, gpus: &[Gpu]) -> TableRow {
        let Producer { source, owner, .. } = self.producer;
        let device = match self.gpu.map(|id| (id, gpu_label(id, gpus))) {
            Some((_, Some(label))) => PageValue::Text(label),
            Some((id, None)) => PageValue::Name(id.to_string()),
            None => PageValue::Text(format!("its device {}", self.device)),
        };
        let level = self.pressure.map(|it| it.pressure_level);
        let (reserved, live) = self.reserved_and_live();
        let largest_free = (self.layout).and_then(|it| Some(it.largest_free_block? as u64));
        let ratio =
            (self.layout).and_then(|it| it.external_fragmentation.or(it.fragmentation_ratio));
        let ooms = self.stats.and_then(|it| it.ooms_total);
        let owner_name = owner_name(owner);
        TableRow {
            key: format!("{source} {owner_name} {}", self.device),
            cells: vec![
                ("Source", PageValue::Name(source.clone())),
                ("Owner", PageValue::Name(owner_name)),
                ("Device", device),
                ("Pressure", PageValue::pressure(level)),
                ("Reserved", PageValue::size(reserved)),
                ("Live", PageValue::size(live)),
                ("Largest free block", PageValue::size(largest_free)),
                ("Fragmentation", PageValue::percent(ratio, 0)),
                ("OOMs", PageValue::text(ooms)),
            ],
        }
    }
}

fn record_if<T>(
    slot: &Option<Arc<Pushed<T>>>,
    is_own: impl Fn(Option<&GpuId>) -> bool,
) -> Option<&T> {
    let pushed = slot.as_deref()?;
    is_own(pushed.gpu.as_ref()).then_some(&pushed.record)
}

fn owner_name(owner: &Owner) -> String {
    match owner.peer {
        _ if owner.workload.attributes().next().is_some() => workload_label(&owner.workload),
        Peer::User(id) => format!("user {id}"),
        Peer::Address(address) => address.to_string(),
    }
}
