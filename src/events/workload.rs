//! The end of a workload, with its totals.

use crate::model::event::{Event, EventName, Severity};
use crate::model::usage::WorkloadEnd;
use crate::view::names::{duration, workload_name};
use crate::view::usage::describe;

pub(crate) fn end(end: &WorkloadEnd) -> Event {
    let (totals, seconds) = (end.usage.totals, end.duration.as_secs_f64());
    let body = format!(
        "The GPU use of {} has ended after {}{}: {}.",
        workload_name(&end.usage.workload).unwrap_or("a workload".into()),
        if end.is_partial { "at least " } else { "" },
        duration(seconds),
        describe(totals).unwrap_or("nothing of it is known".into()),
    );
    Event::new(EventName::WorkloadEnd, end.last_seen, Severity::Info, &body)
        .with_all(end.usage.attributes())
        .with("vramscope.workload.gpus", Vec::from_iter(&end.gpus))
        .with("vramscope.workload.duration", seconds)
        .with("vramscope.workload.partial", end.is_partial)
        .with_known(
            "vramscope.workload.gpu.allocated_seconds",
            totals.allocated_seconds,
        )
        .with_known("vramscope.workload.gpu.busy_seconds", totals.busy_seconds)
        .with_known("vramscope.workload.gpu.idle_seconds", totals.idle_seconds)
        .with_known("vramscope.workload.gpu.energy_joules", totals.energy_joules)
        .with_known(
            "vramscope.workload.gpu.peak_memory_bytes",
            totals.peak_memory_bytes,
        )
}
