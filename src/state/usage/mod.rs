//! Adds up each sample into the totals of the GPUs and of their workloads.

mod apportion;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use self::apportion::GpuSample;
pub(crate) use self::apportion::Payer;
use crate::model::gpu::{Gpu, GpuId, GpuState};
use crate::model::node::Node;
use crate::model::status::JOB_MAPPING;
use crate::model::usage::{Usage, UsageTotals, WorkloadEnd, WorkloadUsage};
use crate::model::workload::Workload;

/// A workload that may be there still, but cannot be seen, ends after this time.
const MAX_UNSEEN: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct UsageLedger {
    gpus: BTreeMap<GpuId, GpuMeter>,
    workloads: BTreeMap<Workload, Entry>,
}

pub(crate) struct Round<'a> {
    pub node: &'a Node,
    pub now: Instant,
    /// The time that the sample stands for. `None` after a gap, of which nothing is known.
    pub elapsed: Option<Duration>,
    /// For processes without a workload: their pid, and that of their `run`.
    pub launchers: &'a BTreeMap<u32, u32>,
    /// A workload that is first seen now may be older than the agent.
    pub is_starting: bool,
}

#[derive(Default)]
struct GpuMeter {
    busy_seconds: Option<f64>,
    /// The driver's energy counter in the previous round.
    energy: Option<f64>,
    has_process_utilization: bool,
}

struct Entry {
    usage: WorkloadUsage,
    gpus: BTreeSet<GpuId>,
    /// A scheduler has listed it.
    is_allocated: bool,
    is_partial: bool,
    first_seen: Instant,
    last_seen: (Instant, DateTime<Utc>),
    /// Since when it is certain that the workload is on no GPU.
    gone_since: Option<Instant>,
}

impl UsageLedger {
    /// Returns what each payer was charged in this round.
    pub fn record<'a>(&mut self, round: &Round<'a>) -> BTreeMap<Payer<'a>, UsageTotals> {
        let mut charges = BTreeMap::<_, UsageTotals>::new();
        for gpu in &round.node.gpus {
            let id = &gpu.identity.uuid;
            let meter = self.gpus.entry(id.clone()).or_default();
            for (payer, totals) in meter.record(gpu, round).apportion() {
                charges.entry(payer).or_default().add_beside(totals);
                if let Payer::Workload(workload) = payer {
                    self.see(workload, id, round);
                }
            }
        }
        let allocations = round.node.workloads.allocations.iter();
        let allocated = BTreeSet::from_iter(allocations.map(|it| &it.workload));
        for (workload, entry) in &mut self.workloads {
            let is_allocated = allocated.contains(workload);
            entry.is_allocated |= is_allocated;
            if let Some(&totals) = charges.get(&Payer::Workload(workload)) {
                entry.usage.totals.add_later(totals);
                let is_unlisted = entry.is_allocated && !is_allocated;
                entry.is_partial |= round.elapsed.is_none()
                    || (is_unlisted && is_scheduler_silent(workload, round.node));
            } else if is_allocated || entry.may_be_unseen(round.node) {
                (entry.is_partial, entry.gone_since) = (true, None);
            } else {
                entry.gone_since.get_or_insert(round.now);
            }
        }
        charges
    }

    fn see(&mut self, workload: &Workload, gpu: &GpuId, round: &Round) {
        let last_seen = (round.now, round.node.time);
        let entry = self
            .workloads
            .entry(workload.clone())
            .or_insert_with(|| Entry {
                usage: WorkloadUsage {
                    workload: workload.clone(),
                    ..WorkloadUsage::default()
                },
                gpus: BTreeSet::new(),
                is_allocated: false,
                is_partial: round.is_starting,
                first_seen: round.now - round.elapsed.unwrap_or_default(),
                last_seen,
                gone_since: None,
            });
        (entry.last_seen, entry.gone_since) = (last_seen, None);
        entry.gpus.insert(gpu.clone());
        if let Some(job) = round.node.workloads.slurm_job(workload) {
            entry.usage.slurm_job = Some(job.clone());
        }
    }

    /// Removes the workloads that have been gone for `grace`.
    pub fn take_ended(&mut self, grace: Duration, now: Instant) -> Vec<WorkloadEnd> {
        let ended = self.workloads.extract_if(.., |_, entry| {
            entry.gone_since.is_some_and(|since| now - since >= grace)
                || (now - entry.last_seen.0 >= MAX_UNSEEN.max(grace))
        });
        let end = |(_, entry): (_, Entry)| WorkloadEnd {
            usage: entry.usage,
            gpus: entry.gpus,
            last_seen: entry.last_seen.1,
            duration: entry.last_seen.0 - entry.first_seen,
            is_partial: entry.is_partial,
        };
        ended.map(end).collect()
    }

    pub fn usage(&self) -> Usage {
        let busy = |(id, meter): (&GpuId, &GpuMeter)| Some((id.clone(), meter.busy_seconds?));
        Usage {
            busy_seconds: self.gpus.iter().filter_map(busy).collect(),
            workloads: self.workloads.values().map(|it| it.usage.clone()).collect(),
        }
    }
}

impl GpuMeter {
    fn record<'a>(&mut self, gpu: &'a Gpu, round: &Round<'a>) -> GpuSample<'a> {
        let seconds = round.elapsed.unwrap_or_default().as_secs_f64();
        if let Some(utilization) = gpu.utilization() {
            *self.busy_seconds.get_or_insert_default() += utilization * seconds;
        }
        let mut processes = gpu.processes().iter();
        self.has_process_utilization |= processes.any(|it| it.usage.utilization.general.is_some());

        let readings = gpu.readings.as_deref();
        let energy = readings.and_then(|it| it.energy);
        let previous = std::mem::replace(&mut self.energy, energy);
        // The counter starts again when the driver is loaded.
        let counted = (energy.zip(previous).filter(|_| round.elapsed.is_some()))
            .and_then(|(now, before)| (now >= before).then_some(now - before));
        GpuSample {
            gpu,
            allocations: &round.node.workloads.allocations,
            launchers: round.launchers,
            seconds,
            joules: counted.or_else(|| Some(readings?.power? * seconds)),
            has_process_utilization: self.has_process_utilization,
        }
    }
}

impl Entry {
    /// Whether what has shown the workload so far is unreadable now.
    fn may_be_unseen(&self, node: &Node) -> bool {
        if self.is_allocated {
            return is_scheduler_silent(&self.usage.workload, node);
        }
        self.gpus.iter().any(|id| {
            let gpu = node.gpus.iter().find(|gpu| gpu.identity.uuid == *id);
            gpu.is_none_or(|gpu| gpu.state != GpuState::Asleep && gpu.all_processes().is_none())
        })
    }
}

fn is_scheduler_silent(workload: &Workload, node: &Node) -> bool {
    let name = if workload.pod.is_some() {
        "kubelet"
    } else {
        JOB_MAPPING
    };
    let mut sources = node.sources.iter();
    !sources.any(|source| source.name == name && source.problem.is_none())
}
