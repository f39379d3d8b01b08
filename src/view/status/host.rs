//! The one row of the host's table.

use super::value::{PageValue, TableRow};
use crate::client::records::memory::MemoryPressureLevel;
use crate::model::host::Host;

pub(super) fn row(host: &Host) -> TableRow {
    let memory = host.memory.as_ref();
    let level = memory.map(|memory| MemoryPressureLevel::of(memory.used(), memory.total));
    let used = memory.map(|memory| PageValue::used_of_total(memory.used(), memory.total));
    let swap_used = memory.map(|memory| memory.swap_used);
    let oom_kills = host.paging.and_then(|paging| paging.oom_kills);
    let cells = vec![
        ("Pressure", PageValue::pressure(level)),
        ("Memory used", used.unwrap_or(PageValue::Unknown)),
        ("Swap used", PageValue::size(swap_used)),
        ("Memory stall", stall(host, "memory")),
        ("CPU stall", stall(host, "cpu")),
        ("I/O stall", stall(host, "io")),
        ("OOM kills since boot", PageValue::text(oom_kills)),
    ];
    TableRow {
        key: String::new(),
        cells,
    }
}

fn stall(host: &Host, resource: &str) -> PageValue {
    let mut stalls = host.stalls.iter().flatten();
    let stall = stalls.find(|stall| stall.resource == resource && stall.scope == "some");
    PageValue::percent(stall.map(|stall| stall.recent_ratio), 1)
}
