//! Decides when to start and kill the processes that call NVML.
//!
//! This is a state machine. Its inputs are the children's messages and the time, and its outputs
//! are [`ChildAction`]s. The *main* child reads the GPUs, and is in one of three phases:
//!
//! | phase | meaning | next phase |
//! |---|---|---|
//! | `Waiting` | there is no main child | `Starting`, at a set time |
//! | `Starting` | the child is initialising NVML | `Reading`, once it has listed its GPUs |
//! | `Reading` | the child sends a result for each GPU at each interval | |
//!
//! A crash, a changed or unavailable driver, a successful probe or SIGUSR1 leads back to `Waiting`.
//!
//! Invariants:
//!
//! - There is at most one main child, and at most one short-lived *probe* child beside it. The
//!   probe tries the GPUs that the main child cannot read, because only a new process recovers
//!   from a call that never returns or from a handle that has become invalid.
//! - A GPU that is up or asleep has a deadline, and is down unless it answers by then.
//! - A hang alone never replaces the main child. On a faulty node a new process may be unable to
//!   start NVML, which would lose the working GPUs too. A probe must first get an answer.
//! - After a crash, GPUs start one at a time. If the library crashes again, the GPU that was
//!   starting is left out of the next main child, and only probes try it.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::diagnosis;
use super::protocol::{ChildMessage, RoundResult};
use super::registry::{GpuRegistry, NO_ANSWER, START_GRACE};
use super::tracked::TrackedGpu;
use crate::model::gpu::GpuState;
use crate::model::status::SourceProblem;

const RELEASE_PERIOD: Duration = Duration::from_secs(120);
/// The time between attempts to start a missing or broken driver, and between probes.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// The main child gets this long to recover by itself before the first probe.
const FIRST_PROBE_DELAY: Duration = Duration::from_secs(2);
/// A child that ends sooner has ended early.
const STABLE_AFTER: Duration = Duration::from_secs(5);
const RESTART_DELAY: Duration = Duration::from_millis(250);
/// Applies after more than three children in a row have ended early.
const SLOW_RESTART_DELAY: Duration = Duration::from_secs(2);
/// Without persistence mode, starting NVML takes seconds for each GPU.
const FIRST_REPORT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub(super) enum ChildAction {
    /// Reads only these GPUs, or all of them.
    StartMain(Option<Vec<u32>>),
    KillMain,
    StartProbe(Vec<u32>),
    KillProbe,
}

#[derive(Clone, Copy)]
enum Phase {
    Waiting { until: Instant },
    Starting,
    Reading { gpu_count: u32 },
}

pub(super) struct Supervisor {
    pub registry: GpuRegistry,
    /// The caller takes these after each [`Self::tick`].
    pub actions: VecDeque<ChildAction>,
    phase: Phase,
    main_started: Instant,
    /// How many main children in a row have ended early.
    early_exits: u32,
    /// After a crash: the GPUs that are not suspected of causing it.
    trusted: Option<Vec<u32>>,
    /// The trusted GPUs that the main child has not yet reported on, in their starting order.
    unreported: Vec<u32>,
    /// While a probe runs: the GPUs that have not failed it yet. See [`Self::gpus_to_probe`].
    probe: Option<Vec<u32>>,
    next_probe: Instant,
    /// Why there is no working main child.
    problem: Option<SourceProblem>,
    /// The source's first report waits until every GPU has a state, but no longer than this.
    first_report_deadline: Option<Instant>,
    /// A GPU has answered since the last report.
    has_new_answer: bool,
}

impl Supervisor {
    pub fn new(registry: GpuRegistry, now: Instant) -> Self {
        Self {
            registry,
            actions: VecDeque::new(),
            phase: Phase::Waiting { until: now },
            main_started: now,
            early_exits: 0,
            trusted: None,
            unreported: Vec::new(),
            probe: None,
            next_probe: now,
            problem: None,
            first_report_deadline: Some(now + FIRST_REPORT_TIMEOUT),
            has_new_answer: false,
        }
    }

    /// When [`Self::tick`] must be called if nothing else happens.
    pub fn next_deadline(&self) -> Option<Instant> {
        let next_child = match self.phase {
            Phase::Waiting { until } => Some(until),
            _ => self.gpus_to_probe().map(|_| self.next_probe),
        };
        let next_gpu = self.registry.next_deadline();
        let deadlines = [next_child, next_gpu, self.first_report_deadline];
        deadlines.into_iter().flatten().min()
    }

    /// Acts on every deadline that has passed. Call it after each batch of inputs too.
    pub fn tick(&mut self, now: Instant) {
        // A child that has read every GPU for a while has recovered from an earlier crash.
        if let (Phase::Reading { gpu_count }, Some(trusted)) = (self.phase, &self.trusted)
            && trusted.len() == gpu_count as usize
            && now > self.main_started + STABLE_AFTER
        {
            self.trusted = None;
            self.problem = None;
        }
        let reason = self.problem.as_ref().map_or(NO_ANSWER, |it| &it.reason);
        self.registry.mark_overdue_down(now, reason);
        self.schedule_probe(now);
        if matches!(self.phase, Phase::Waiting { until } if now >= until) {
            let start = ChildAction::StartMain(self.trusted.clone());
            self.actions.push_back(start);
            self.phase = Phase::Starting;
            self.main_started = now;
            self.registry.expect_all_by(now + START_GRACE);
            self.next_probe = self.next_probe.max(now + RETRY_INTERVAL);
        }
    }

    pub fn main_sent(&mut self, message: ChildMessage, now: Instant) {
        match message {
            // The child that sent this is about to be killed.
            _ if matches!(self.phase, Phase::Waiting { .. }) => {}
            // The caller diagnoses the error, which reads files, and calls `unavailable`.
            ChildMessage::Unavailable(_) => {}
            ChildMessage::Outdated => self.replace_main(now),
            ChildMessage::Opened(slots) => {
                let gpu_count = slots.len() as u32;
                self.phase = Phase::Reading { gpu_count };
                self.unreported = self.trusted.clone().unwrap_or_default();
                if self.trusted.is_none() {
                    self.problem = None;
                }
                self.registry.assign_slots(&slots, now);
            }
            ChildMessage::Identified(identity) => self.registry.identify(identity, now),
            ChildMessage::Xid { index, xid } => self.registry.report_xid(index, xid),
            ChildMessage::Round(index, result) => {
                self.unreported.retain(|&other| other != index);
                self.has_new_answer |= !matches!(result, RoundResult::Failed(_));
                self.registry.record_round(index, result, now);
            }
        }
    }

    pub fn main_crashed(&mut self, cause: String, now: Instant) {
        match self.phase {
            Phase::Waiting { .. } => return,
            Phase::Starting => self.first_report_deadline = None,
            Phase::Reading { gpu_count } => {
                let suspect = self.unreported.first();
                let trusted = self.trusted.get_or_insert_with(|| (0..gpu_count).collect());
                trusted.retain(|index| Some(index) != suspect);
            }
        }
        let problem = SourceProblem::failed(cause).remedy(diagnosis::AFTER_A_CRASH);
        if self.problem.as_ref() != Some(&problem) {
            log::warn!("nvml: {problem}; starting it again");
        }
        self.problem = Some(problem);
        self.schedule_restart(now);
    }

    /// The main child cannot be started, or cannot start NVML.
    pub fn unavailable(&mut self, problem: SourceProblem, now: Instant) {
        let down = GpuState::Down(problem.reason.as_str().into());
        self.pause(&down, problem, now + RETRY_INTERVAL);
    }

    pub fn release(&mut self, now: Instant) {
        let reason = "the agent has released the driver for two minutes (SIGUSR1)";
        let problem = SourceProblem::absent(reason);
        self.pause(&GpuState::Released, problem, now + RELEASE_PERIOD);
    }

    pub fn probe_sent(&mut self, message: ChildMessage, now: Instant) {
        let Some(pending) = &mut self.probe else {
            return;
        };
        match message {
            _ if pending.is_empty() => self.probe_answered(now),
            ChildMessage::Round(index, RoundResult::Failed(_)) => {
                pending.retain(|&other| other != index);
                if pending.is_empty() {
                    self.stop_probe();
                }
            }
            ChildMessage::Round(_, RoundResult::Sampled(sample)) if sample.is_late() => {}
            ChildMessage::Round(..) => self.probe_answered(now),
            _ => {}
        }
    }

    /// A new main child would do better than the current one, unless that has recovered by now.
    fn probe_answered(&mut self, now: Instant) {
        self.stop_probe();
        if self.gpus_to_probe().is_some() {
            self.next_probe = now + RETRY_INTERVAL;
            self.replace_main(now);
        }
    }

    pub fn stop_probe(&mut self) {
        if self.probe.take().is_some() {
            self.actions.push_back(ChildAction::KillProbe);
        }
    }

    /// The outcome to report for the source. `None` while there is nothing new to report.
    pub fn take_report(&mut self, now: Instant) -> Option<Result<(), SourceProblem>> {
        let has_new_answer = std::mem::take(&mut self.has_new_answer);
        let gpus = self.registry.gpus();
        let is_reading = matches!(self.phase, Phase::Reading { .. });
        let is_first = self.first_report_deadline.is_some();
        let all_have_state = is_reading && gpus.iter().all(|gpu| gpu.has_state);
        if self.first_report_deadline > Some(now) && !all_have_state {
            return None;
        }
        self.first_report_deadline = None;
        if gpus.iter().any(TrackedGpu::is_working) {
            return (has_new_answer || is_first).then_some(Ok(()));
        }
        if is_reading && gpus.is_empty() {
            return Some(Err(diagnosis::no_gpus(&self.registry)));
        }
        let is_waiting = matches!(self.phase, Phase::Waiting { .. });
        if !is_waiting && !is_first && now < self.main_started + START_GRACE {
            // The new child may yet bring a GPU up.
            return None;
        }
        let problem = self.problem.clone();
        Some(Err(problem.unwrap_or_else(|| {
            diagnosis::no_working_gpu(&self.registry, is_reading)
        })))
    }

    fn pause(&mut self, state: &GpuState, problem: SourceProblem, until: Instant) {
        self.kill_children();
        self.registry.set_all(state);
        self.problem = Some(problem);
        self.first_report_deadline = None;
        self.phase = Phase::Waiting { until };
    }

    fn replace_main(&mut self, now: Instant) {
        self.kill_children();
        self.schedule_restart(now);
    }

    fn kill_children(&mut self) {
        self.actions.push_back(ChildAction::KillMain);
        self.stop_probe();
        self.trusted = None;
    }

    fn schedule_restart(&mut self, now: Instant) {
        self.early_exits = match now < self.main_started + STABLE_AFTER {
            true => self.early_exits.saturating_add(1),
            false => 0,
        };
        let until = match self.early_exits {
            0..=3 => now + RESTART_DELAY,
            _ => now + SLOW_RESTART_DELAY,
        };
        self.phase = Phase::Waiting { until };
        self.registry.expect_all_by(now + START_GRACE);
    }

    /// `None` if no probe is needed. An empty list asks only whether NVML starts.
    fn gpus_to_probe(&self) -> Option<Vec<u32>> {
        match self.phase {
            Phase::Waiting { .. } => None,
            Phase::Starting => Some(Vec::new()),
            Phase::Reading { gpu_count } => {
                let down = self.registry.gpus().iter().filter(|gpu| gpu.is_down());
                let slots = down.filter_map(|gpu| gpu.slot);
                let slots: Vec<_> = slots.filter(|&slot| slot < gpu_count).collect();
                (!slots.is_empty()).then_some(slots)
            }
        }
    }

    fn schedule_probe(&mut self, now: Instant) {
        let Some(mut gpus) = self.gpus_to_probe() else {
            self.next_probe = self.next_probe.max(now + FIRST_PROBE_DELAY);
            return self.stop_probe();
        };
        if now >= self.next_probe {
            self.stop_probe();
            self.next_probe = now + RETRY_INTERVAL;
            // A GPU that crashes the probe must not always come before the others.
            fastrand::shuffle(&mut gpus);
            self.probe = Some(gpus.clone());
            self.actions.push_back(ChildAction::StartProbe(gpus));
        }
    }
}
