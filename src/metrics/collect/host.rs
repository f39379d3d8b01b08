//! The host's memory, paging and stalls.

use super::pressure;
use crate::metrics::catalog::host::*;
use crate::metrics::catalog::pushed::SWAP_DELTA;
use crate::metrics::frame::{Frame, Labels};
use crate::model::host::{Host, HostMemory, Paging};

pub(super) fn collect(frame: &mut Frame, host: &Host) {
    if let Some(memory) = &host.memory {
        collect_memory(frame, memory);
    }
    if let Some(paging) = &host.paging {
        collect_paging(frame, paging);
    }
    for stall in host.stalls.iter().flatten() {
        let labels = Labels::of(RESOURCE, stall.resource.clone()).with(SCOPE, stall.scope.clone());
        frame.add(&STALL_TIME, &labels, stall.total.as_secs_f64());
        frame.add(&STALL_RATIO, &labels, stall.recent_ratio);
    }
}

fn collect_memory(frame: &mut Frame, memory: &HostMemory) {
    frame.add(&MEMORY_LIMIT, &Labels::NONE, memory.total);
    frame.add(&MEMORY_AVAILABLE, &Labels::NONE, memory.available);
    // The kernel's reserve is free but not available. It counts as used, so not also as free.
    let free = memory.free.min(memory.available);
    for (state, ram, swap) in [
        ("used", memory.used(), memory.swap_used),
        ("free", free, memory.swap_free),
    ] {
        frame.add(&MEMORY_USAGE, &Labels::of(MEMORY_STATE, state), ram);
        frame.add(&PAGING_USAGE, &Labels::of(PAGING_STATE, state), swap);
    }
    let labels = pressure::labels("host", "host");
    pressure::collect(frame, &labels, memory.used(), memory.total);
    frame.add(&SWAP_DELTA, &labels, memory.swap_delta);
}

fn collect_paging(frame: &mut Frame, paging: &Paging) {
    let faults = [
        ("minor", paging.minor_faults),
        ("major", paging.major_faults),
    ];
    frame.add_each(&PAGING_FAULTS, &Labels::NONE, FAULT_TYPE, faults);
    for (direction, pages) in [
        ("in", paging.pages_swapped_in),
        ("out", paging.pages_swapped_out),
    ] {
        let labels = Labels::of(PAGING_DIRECTION, direction);
        let bytes = pages.and_then(|pages| pages.checked_mul(paging.page_size));
        frame.add(&PAGING_OPERATIONS, &labels, pages);
        frame.add(&SWAPPED, &labels, bytes);
    }
    frame.add(&OOM_KILLS, &Labels::NONE, paging.oom_kills);
}
