//! Learns what each reading costs on each GPU.
//!
//! One long run may be a stall of the whole driver or of the host, so it counts only as far as
//! another agrees. Once two do, the cost is *presumed* for the readings that make the same
//! call, because each of those would otherwise hold up the driver once more.

use std::time::{Duration, Instant};

use super::budget::Urgency;
use super::task_spec::{ExclusiveCall, TaskSpec};
use super::watch::OVERDUE;

/// One execution of a task.
#[derive(Debug, Clone, Copy)]
pub struct Run {
    pub began: Instant,
    pub took: Duration,
    pub calls: u32,
    pub longest_call: Duration,
    /// How long the same kind of reading has been running on another GPU.
    pub peer_took: Duration,
    /// Everything that it asked for is unsupported or forbidden.
    pub is_futile: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub estimate: Duration,
    /// These three describe the latest run.
    pub took: Duration,
    pub calls: u32,
    pub was_slow: bool,
    is_presumed: bool,
}

pub struct Costs {
    specs: Vec<TaskSpec>,
    /// By GPU, and then by kind.
    costs: Vec<Vec<Cost>>,
    /// For each kind, the GPU on which it last made a call.
    latest_gpu: Vec<Option<usize>>,
    /// The time that it takes to make every reading once, which is the longest that one can queue.
    pub round_duration: Duration,
    /// How much the estimates have changed in all, since the owner last reset this.
    pub change: Duration,
}

impl Costs {
    pub fn new(specs: &[TaskSpec], gpu_count: usize) -> Self {
        Self {
            specs: specs.into(),
            costs: vec![vec![Cost::default(); specs.len()]; gpu_count],
            latest_gpu: vec![None; specs.len()],
            round_duration: Duration::ZERO,
            change: Duration::ZERO,
        }
    }

    pub fn get(&self, gpu: usize, kind: usize) -> Cost {
        self.costs[gpu][kind]
    }

    /// Whether a call was slow the last time, on this GPU or on the latest to make it.
    pub fn is_slow(&self, gpu: usize, kind: usize) -> bool {
        let own = &self.costs[gpu][kind];
        own.was_slow || own.is_presumed || self.is_slow_elsewhere(gpu, kind)
    }

    fn is_slow_elsewhere(&self, gpu: usize, kind: usize) -> bool {
        self.latest_gpu[kind].is_some_and(|other| other != gpu && self.costs[other][kind].was_slow)
    }

    pub fn learn(&mut self, gpu: usize, kind: usize, run: Run) {
        let former = self.costs[gpu][kind];
        let was_slow = run.longest_call > OVERDUE;
        let mut confirmed = former.took.max(former.estimate).max(run.peer_took);
        if was_slow && !former.was_slow {
            confirmed = confirmed.max(self.presume(gpu, kind, run));
        }
        if run.calls > 0 {
            if let Some(other) = self.latest_gpu[kind].replace(gpu) {
                let other = &mut self.costs[other][kind];
                confirmed = confirmed.max(other.took);
                other.estimate = other.estimate.max(other.took.min(2 * run.took));
            }
            if former.estimate > (4 * run.took).max(Duration::from_millis(1)) {
                self.forget(kind, former, run.took);
            }
        }
        let estimate = run.took.min(2 * confirmed);
        self.change += estimate.abs_diff(former.estimate) + run.took * u32::from(was_slow);
        self.round_duration = (self.round_duration + run.took).saturating_sub(former.took);
        self.costs[gpu][kind] = Cost {
            estimate,
            took: run.took,
            calls: run.calls,
            was_slow,
            is_presumed: false,
        };
    }

    /// Whether two kinds are the same, or both read fields and so make the same call.
    fn share_a_call(&self, kind: usize, other: usize) -> bool {
        let reads_fields = |kind: usize| self.specs[kind].exclusive == Some(ExclusiveCall::Fields);
        other == kind || reads_fields(kind) && reads_fields(other)
    }

    /// Spreads a slow run's cost to the other GPUs if one of them agrees, and to the other readings
    /// of fields if one of those does. Returns the cost if it was spread.
    fn presume(&mut self, gpu: usize, kind: usize, run: Run) -> Duration {
        // An essential reading is postponed only on its own evidence.
        if self.specs[kind].urgency == Urgency::Essential {
            return Duration::ZERO;
        }
        let like: Vec<_> = (0..self.specs.len())
            .filter(|&it| self.share_a_call(kind, it))
            .collect();
        let on_all_gpus = like.iter().any(|&it| self.is_slow_elsewhere(gpu, it));
        let gpus = if on_all_gpus {
            0..self.costs.len()
        } else {
            gpu..gpu + 1
        };
        let agrees =
            |&it: &usize| it != kind && gpus.clone().any(|gpu| self.costs[gpu][it].was_slow);
        let kinds = if like.iter().any(agrees) {
            like
        } else {
            vec![kind]
        };
        if gpus.len() * kinds.len() == 1 {
            return Duration::ZERO;
        }
        for costs in &mut self.costs[gpus] {
            for &other in &kinds {
                let cost = &mut costs[other];
                let presumed = match other == kind {
                    true => run.took,
                    false => run.longest_call * cost.calls.max(1),
                };
                if cost.estimate < presumed / 2 {
                    (cost.estimate, cost.is_presumed) = (presumed, !cost.was_slow);
                }
            }
        }
        run.took
    }

    /// A reading has turned out fast, so those that make the same call need not wait for their own turn.
    fn forget(&mut self, kind: usize, former: Cost, took: Duration) {
        for other in 0..self.specs.len() {
            let shares_a_call = self.share_a_call(kind, other);
            for cost in self.costs.iter_mut().map(|costs| &mut costs[other]) {
                let is_like = match cost.is_presumed {
                    true => shares_a_call,
                    false => {
                        other == kind && !former.is_presumed && cost.estimate <= 2 * former.estimate
                    }
                };
                if is_like {
                    (cost.estimate, cost.is_presumed) = (cost.estimate.min(took), false);
                }
            }
        }
    }
}
