//! What workloads have had of the GPUs, summed over time.

use std::collections::BTreeSet;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::gpu::GpuId;
use super::workload::{SlurmJob, Workload};

/// Times are in seconds of one whole GPU. A figure is `None` if it has never been known.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct UsageTotals {
    pub allocated_seconds: Option<f64>,
    pub busy_seconds: Option<f64>,
    pub idle_seconds: Option<f64>,
    pub energy_joules: Option<f64>,
    /// The highest sum over all of its GPUs in one sample.
    pub peak_memory_bytes: Option<u64>,
}

impl UsageTotals {
    /// Adds the same sample's figures of another GPU, or of another part of one.
    pub fn add_beside(&mut self, other: Self) {
        let both = self.peak_memory_bytes.zip(other.peak_memory_bytes);
        self.add_later(other);
        if let Some((one, other)) = both {
            self.peak_memory_bytes = Some(one.saturating_add(other));
        }
    }

    /// The figures that add up over time.
    pub fn counters(&mut self) -> [&mut Option<f64>; 4] {
        [
            &mut self.allocated_seconds,
            &mut self.busy_seconds,
            &mut self.idle_seconds,
            &mut self.energy_joules,
        ]
    }

    pub fn add_later(&mut self, mut later: Self) {
        for (total, &mut more) in self.counters().into_iter().zip(later.counters()) {
            if let Some(more) = more {
                *total.get_or_insert_default() += more;
            }
        }
        self.peak_memory_bytes = self.peak_memory_bytes.max(later.peak_memory_bytes);
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Usage {
    /// Each GPU's utilisation, summed over its samples.
    pub busy_seconds: Vec<(GpuId, f64)>,
    pub workloads: Vec<WorkloadUsage>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct WorkloadUsage {
    pub workload: Workload,
    pub slurm_job: Option<SlurmJob>,
    pub totals: UsageTotals,
}

impl WorkloadUsage {
    /// Whom the usage is charged to, for labels and events alike.
    pub fn attributes(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let of_job = self.slurm_job.iter().flat_map(SlurmJob::attributes);
        self.workload.attributes().chain(of_job)
    }
}

/// A workload that has left the GPUs.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct WorkloadEnd {
    pub usage: WorkloadUsage,
    pub gpus: BTreeSet<GpuId>,
    pub last_seen: DateTime<Utc>,
    /// From the first sample that had it to the last.
    pub duration: Duration,
    /// The agent did not see its start, or there was a time in which a figure was unknown.
    pub is_partial: bool,
}

/// What a job under `run` has had, as the answer to `/v1/jobs` gives it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobUsage {
    /// How much of the job's time the agent has counted.
    pub watched_seconds: f64,
    #[serde(flatten)]
    pub totals: UsageTotals,
}
