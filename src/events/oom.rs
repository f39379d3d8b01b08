//! A failed allocation as an event.

use chrono::{DateTime, Utc};

use crate::diagnose::oom::attribution::ProcessAttribution;
use crate::diagnose::oom::finding::OomFinding;
use crate::model::event::{Event, EventName, Severity};
use crate::model::oom::{BlockMap, OomRecord, ProcessMemory, ProcessesOnGpu};
use crate::model::pushed::Origin;
use crate::view;

const PROCESSES_LISTED: usize = 32;

/// A record of `/v1/ooms` with the agent's finding.
pub(crate) struct AnalysedOom {
    pub record: OomRecord,
    pub map: Option<BlockMap>,
    /// The processes in the driver's latest sample of the record's GPU.
    pub sampled: Option<ProcessesOnGpu>,
    pub finding: OomFinding,
}

/// `suppressed` is how many of the source's failures since its previous event got no event.
pub(crate) fn event(
    oom: &AnalysedOom,
    origin: &Origin,
    suppressed: u64,
    now: DateTime<Utc>,
) -> Event {
    let (record, map, failure) = (&oom.record, oom.map.as_ref(), &oom.finding.failure);
    let explanation = view::oom::explain(&oom.finding);
    let processes = ProcessAttribution::new(&failure.processes, oom.sampled.as_ref()).processes;
    let sizes = [
        ("vramscope.oom.request_bytes", failure.request),
        ("vramscope.oom.device_total_bytes", failure.device_total),
        ("vramscope.oom.device_free_bytes", failure.device_free),
        ("vramscope.oom.limit_bytes", failure.limit),
        ("vramscope.oom.reserved_bytes", failure.reserved),
        ("vramscope.oom.active_bytes", failure.active),
        (
            "vramscope.oom.largest_free_block_bytes",
            map.map(BlockMap::largest_free_block),
        ),
        ("vramscope.oom.stranded_bytes", map.map(BlockMap::stranded)),
        ("vramscope.oom.process_bytes", processes.own_bytes),
    ];
    let verdict = explanation.verdict.to_string();
    let body = format!("Out of memory ({verdict}). {}", explanation.summary);
    Event::new(
        EventName::PoolOom,
        record.timestamp.unwrap_or(now),
        Severity::Error,
        &body,
    )
    .with("vramscope.verdict", verdict)
    .with("vramscope.advice", explanation.advice.as_str())
    .with("source", origin.source.as_str())
    .with_known("device", failure.device.map(|device| device.to_string()))
    .with_known("hw.id", origin.gpu.as_ref())
    .with_all(origin.owner.attributes())
    .with_known("process.pid", processes.own_pid)
    .with_known("vramscope.oom.producer_pid", record.pid)
    .with_known("vramscope.oom.framework", record.framework.as_deref())
    .with_all(
        sizes
            .into_iter()
            .filter_map(|(key, bytes)| Some((key, bytes?))),
    )
    .with_known("vramscope.oom.neighbours", list(&processes.neighbours))
    .with_known(
        "vramscope.oom.unidentified_processes",
        list(&processes.unidentified),
    )
    .with("vramscope.oom.suppressed", suppressed)
    .with_known("exception.message", nonempty(record.message()))
    .with_known("code.stacktrace", nonempty(record.stack()))
}

fn nonempty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

fn list(processes: &[ProcessMemory]) -> Option<Vec<String>> {
    let listed = processes.iter().take(PROCESSES_LISTED);
    (!processes.is_empty()).then(|| listed.map(view::names::process_with_memory).collect())
}
