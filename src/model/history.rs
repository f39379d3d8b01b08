//! What each GPU did in the last hour.

use chrono::{DateTime, Utc};

use super::gpu::GpuId;
use super::workload::ProcessInfo;

/// How many of a GPU's processes each sample lists.
pub(crate) const LARGEST_KEPT: usize = 4;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct GpuHistory {
    pub id: GpuId,
    /// Oldest first. A time at which the GPU gave no readings has no sample.
    pub samples: Vec<HistorySample>,
    /// The processes that the samples name.
    pub processes: Vec<ProcessInfo>,
}

/// One sample, or several that were merged into one step.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct HistorySample {
    pub time: DateTime<Utc>,
    /// Bytes, in whole MiB. The highest of a step.
    pub memory_used: Option<u64>,
    /// The mean of a step.
    pub utilization: Option<f64>,
    /// Largest first, at the step's highest memory use. `None` if the processes were not known.
    pub largest: Option<Vec<HistoryProcess>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct HistoryProcess {
    /// The place in [`GpuHistory::processes`]. `None` once the name has been forgotten.
    pub process: Option<usize>,
    pub memory: u64,
}
