//! Adds up each sample into the totals of the GPUs and of their workloads.

mod apportion;
mod entry;
mod meter;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use self::apportion::GpuSample;
pub(crate) use self::apportion::Payer;
use self::entry::Entry;
use self::meter::GpuMeter;
use crate::model::gpu::{Gpu, GpuId};
use crate::model::node::Node;
use crate::model::status::JOB_MAPPING;
use crate::model::usage::{Usage, UsageTotals, WorkloadEnd};
use crate::model::workload::Workload;

#[derive(Default)]
pub(crate) struct UsageLedger {
    gpus: BTreeMap<GpuId, GpuMeter>,
    workloads: BTreeMap<Workload, Entry>,
    /// In the previous round.
    schedulers: Schedulers,
}

pub(crate) struct Round<'a> {
    pub node: &'a Node,
    pub now: Instant,
    /// The time that the sample stands for. `None` after a gap, of which nothing is known.
    pub elapsed: Option<Duration>,
    /// For processes without a workload: their pid, and that of their `run`.
    pub launchers: &'a BTreeMap<u32, u32>,
    /// A figure that has been unknown for this long is no longer exported.
    pub grace: Duration,
}

/// Which sources of allocations answer.
#[derive(Clone, Copy, Default)]
struct Schedulers {
    kubelet: bool,
    slurm: bool,
}

impl Schedulers {
    fn of(node: &Node) -> Self {
        let works = |name| (node.sources.iter()).any(|it| it.name == name && it.problem.is_none());
        Self {
            kubelet: works("kubelet"),
            slurm: works(JOB_MAPPING) && !node.workloads.may_lack_slurm_jobs,
        }
    }

    fn answer_for(self, workload: &Workload) -> bool {
        if workload.pod.is_some() {
            self.kubelet
        } else {
            self.slurm
        }
    }
}

impl UsageLedger {
    /// Returns what each payer was charged in this round.
    pub fn record<'a>(&mut self, round: &Round<'a>) -> BTreeMap<Payer<'a>, UsageTotals> {
        let (node, now) = (round.node, round.now);
        let allocations = &node.workloads.allocations;
        let allocated = BTreeSet::from_iter(allocations.iter().map(|it| &it.workload));
        let mut charges = BTreeMap::<_, UsageTotals>::new();
        for gpu in &node.gpus {
            let meter = self.gpus.entry(gpu.identity.uuid.clone()).or_default();
            let were_processes_known = meter.are_processes_known;
            let sample = GpuSample {
                gpu,
                allocations,
                launchers: round.launchers,
                seconds: round.elapsed.unwrap_or_default().as_secs_f64(),
                joules: meter.record(gpu, round.elapsed),
                has_process_utilization: meter.has_process_utilization,
            };
            for (payer, totals) in sample.apportion() {
                charges.entry(payer).or_default().add_beside(totals);
                let Payer::Workload(workload) = payer else {
                    continue;
                };
                self.add_container_name(workload);
                let entry = self.workloads.entry(workload.clone()).or_insert_with(|| {
                    let is_start_seen = match allocated.contains(workload) {
                        true => self.schedulers.answer_for(workload),
                        false => were_processes_known,
                    };
                    Entry::new(
                        workload,
                        now - round.elapsed.unwrap_or_default(),
                        is_start_seen,
                    )
                });
                entry.see(&gpu.identity.uuid, totals, node, now);
            }
        }
        self.schedulers = Schedulers::of(node);
        for (workload, entry) in &mut self.workloads {
            let is_listed = allocated.contains(workload);
            entry.has_been_listed |= is_listed;
            let is_hidden = match entry.has_been_listed {
                true => !self.schedulers.answer_for(workload),
                false => entry.gpus.iter().any(|id| {
                    let gpu = node.gpus.iter().find(|gpu| gpu.identity.uuid == *id);
                    !gpu.is_some_and(Gpu::are_processes_known)
                }),
            };
            let charge = charges.get(&Payer::Workload(workload)).copied();
            entry.is_partial |=
                is_hidden || round.elapsed.is_none() || (is_listed && charge.is_none());
            entry.end_round(charge.unwrap_or_default(), now, round.grace);
            match (charge.is_some() || is_listed, is_hidden) {
                (true, _) => (entry.known_present, entry.gone_since) = (now, None),
                (false, true) => entry.gone_since = None,
                (false, false) => entry.gone_since = entry.gone_since.or(Some(now)),
            }
        }
        charges
    }

    /// A container's name can be found later than its pod's. That does not end the workload.
    fn add_container_name(&mut self, workload: &Workload) {
        if !self.workloads.contains_key(workload)
            && let Some(mut entry) = self.workloads.remove(&workload.without_container())
        {
            entry.usage.workload = workload.clone();
            self.workloads.insert(workload.clone(), entry);
        }
    }

    /// Removes the workloads that have been gone for `grace`.
    pub fn take_ended(&mut self, grace: Duration, now: Instant) -> Vec<WorkloadEnd> {
        let ended = (self.workloads).extract_if(.., |_, entry| entry.has_ended(grace, now));
        ended.map(|(_, entry)| entry.into_end()).collect()
    }

    pub fn usage(&self) -> Usage {
        let busy = |(id, meter): (&GpuId, &GpuMeter)| (id.clone(), meter.busy_seconds);
        Usage {
            busy_seconds: self.gpus.iter().map(busy).collect(),
            workloads: self.workloads.values().map(Entry::exported).collect(),
        }
    }
}
