//! The list of recent faults and failed jobs.

use std::cmp::Reverse;

use super::value::{gpu_label, workload_label};
use crate::model::event::{EventName, EventSummary, Severity};
use crate::model::node::Node;

/// Of faults, and again of failed jobs, so that a job that keeps failing hides no fault.
const MAX_ROWS: usize = 8;

const FAULTS: [(EventName, &str); 5] = [
    (EventName::GpuXid, "Xid"),
    (EventName::GpuDriverFailure, "driver"),
    (EventName::NvswitchSxid, "NVSwitch"),
    (EventName::GpuState, "GPU down"),
    (EventName::HealthChange, "problem"),
];
const FAILURES: [(EventName, &str); 3] = [
    (EventName::JobExit, "failed job"),
    (EventName::PoolOom, "OOM"),
    (EventName::HostOomKill, "OOM kill"),
];

pub(super) struct EventRow<'a> {
    pub event: &'a EventSummary,
    pub kind: &'static str,
    /// Empty if the event names none.
    pub gpu: String,
    pub workload: String,
}

impl EventRow<'_> {
    pub fn colour(&self) -> &'static str {
        match self.event.severity {
            Severity::Error => "bad",
            Severity::Warn | Severity::Info => "warn",
        }
    }
}

/// `events` are warnings and errors. They and the rows are newest first.
pub(super) fn rows<'a>(events: &'a [EventSummary], node: &Node) -> Vec<EventRow<'a>> {
    let mut rows = Vec::new();
    for kinds in [&FAULTS[..], &FAILURES] {
        let of_these_kinds = events.iter().filter_map(|event| {
            let (_, kind) = (kinds.iter()).find(|(name, _)| <&str>::from(name) == event.name)?;
            let gpu = (event.hw_id.as_ref())
                .map(|id| gpu_label(id, &node.gpus).unwrap_or_else(|| id.to_string()));
            Some(EventRow {
                event,
                kind,
                gpu: gpu.unwrap_or_default(),
                workload: workload_label(&event.workload),
            })
        });
        rows.extend(of_these_kinds.take(MAX_ROWS));
    }
    rows.sort_by_key(|row| Reverse(row.event.time));
    rows
}
