//! One workload's totals, from the first sample that has it until its end.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use crate::model::gpu::GpuId;
use crate::model::node::Node;
use crate::model::usage::{UsageTotals, WorkloadEnd, WorkloadUsage};
use crate::model::workload::Workload;

/// A workload that may be there still, but cannot be seen, ends after this time.
const MAX_UNSEEN: Duration = Duration::from_secs(600);

pub(super) struct Entry {
    pub usage: WorkloadUsage,
    pub gpus: BTreeSet<GpuId>,
    /// A scheduler has said that it holds a GPU.
    pub has_been_listed: bool,
    pub is_partial: bool,
    pub known_present: Instant,
    /// Since when it is certain that the workload is on no GPU.
    pub gone_since: Option<Instant>,
    first_seen: Instant,
    last_seen: (Instant, DateTime<Utc>),
    /// Whether its first charge had a busy time and an energy.
    first_figures: Option<[bool; 2]>,
    /// For each of [`UsageTotals::counters`], when it was last known, unless that is too long ago.
    last_known: [Option<Instant>; 4],
}

impl Entry {
    pub fn new(workload: &Workload, first_seen: Instant, is_start_seen: bool) -> Self {
        Self {
            usage: WorkloadUsage {
                workload: workload.clone(),
                ..WorkloadUsage::default()
            },
            gpus: BTreeSet::new(),
            has_been_listed: false,
            is_partial: !is_start_seen,
            known_present: first_seen,
            gone_since: None,
            first_seen,
            last_seen: (first_seen, DateTime::default()),
            first_figures: None,
            last_known: [None; 4],
        }
    }

    /// `charge` is for that GPU alone.
    pub fn see(&mut self, gpu: &GpuId, charge: UsageTotals, node: &Node, now: Instant) {
        self.last_seen = (now, node.time);
        self.gpus.insert(gpu.clone());
        let figures = [charge.busy_seconds, charge.energy_joules].map(|it| it.is_some());
        self.is_partial |= figures != *self.first_figures.get_or_insert(figures);
        if let Some(job) = node.workloads.slurm_job(&self.usage.workload) {
            self.usage.slurm_job = Some(job.clone());
        }
    }

    /// `charge` is for all of its GPUs.
    pub fn end_round(&mut self, mut charge: UsageTotals, now: Instant, grace: Duration) {
        self.usage.totals.add_later(charge);
        for (last_known, figure) in self.last_known.iter_mut().zip(charge.counters()) {
            *last_known = figure
                .map(|_| now)
                .or(last_known.filter(|&at| now - at <= grace));
        }
    }

    /// A counter that stood still while its figure was unknown would say that nothing was used.
    pub fn exported(&self) -> WorkloadUsage {
        let mut usage = self.usage.clone();
        for (counter, last_known) in usage.totals.counters().into_iter().zip(self.last_known) {
            counter.take_if(|_| last_known.is_none());
        }
        usage
    }

    pub fn has_ended(&self, grace: Duration, now: Instant) -> bool {
        match self.gone_since {
            Some(since) => now - since >= grace,
            None => now - self.known_present >= MAX_UNSEEN,
        }
    }

    pub fn into_end(self) -> WorkloadEnd {
        WorkloadEnd {
            usage: self.usage,
            gpus: self.gpus,
            last_seen: self.last_seen.1,
            duration: self.last_seen.0 - self.first_seen,
            is_partial: self.is_partial,
        }
    }
}
