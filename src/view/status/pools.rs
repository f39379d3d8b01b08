//! The table of pools.

use super::value::{PageValue, TableRow, gpu_label, workload_label};
use crate::model::gpu::Gpu;
use crate::model::pushed::{Owner, Peer, Producer};
use crate::view::pool::Pool;

const MAX_POOLS: usize = 100;

pub(super) struct PoolTable {
    /// The largest pools, largest first.
    pub rows: Vec<TableRow>,
    pub total: usize,
}

pub(super) fn table(producers: &[Producer], gpus: &[Gpu]) -> PoolTable {
    let pools = Pool::largest_first(producers);
    let largest = pools.iter().take(MAX_POOLS);
    PoolTable {
        rows: largest.map(|pool| row(pool, gpus)).collect(),
        total: pools.len(),
    }
}

fn row(pool: &Pool, gpus: &[Gpu]) -> TableRow {
    let Producer { source, owner, .. } = pool.producer;
    let device = match pool.gpu.map(|id| (id, gpu_label(id, gpus))) {
        Some((_, Some(label))) => PageValue::Text(label),
        Some((id, None)) => PageValue::Name(id.to_string()),
        None => PageValue::Text(format!("its device {}", pool.device)),
    };
    let level = pool.pressure.map(|it| it.pressure_level);
    let (reserved, live) = pool.reserved_and_live();
    let largest_free = pool.largest_free_block();
    let ratio = pool
        .layout
        .and_then(|it| it.external_fragmentation.or(it.fragmentation_ratio));
    let ooms = pool.stats.and_then(|it| it.ooms_total);
    let owner_name = owner_name(owner);
    TableRow {
        key: format!("{source} {owner_name} {}", pool.device),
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

fn owner_name(owner: &Owner) -> String {
    match owner.peer {
        _ if owner.workload.attributes().next().is_some() => workload_label(&owner.workload),
        Peer::User(id) => format!("user {id}"),
        Peer::Address(address) => address.to_string(),
    }
}
