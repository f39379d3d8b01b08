//! Decides which call the child makes next. This is a state machine, and time is a parameter.
//!
//! Calls are made one at a time, so they never queue behind each other in the driver and their
//! costs can be measured. A job whose call is overdue is *set aside*: it keeps its thread, and the
//! others go on without it. `timetable` says what is due, `costs` learns what it takes, `budget`
//! stretches the periods, and `watch` says which GPUs answer.
//!
//! Invariants:
//!
//! - At most one running job is not set aside.
//! - While an overdue call may be holding up the whole driver, only pings and opens start.
//! - At most two calls to a GPU have begun since its latest answer.
//! - Exclusive jobs do not overlap, unless the earlier one's GPU is down or it seems to be stuck.

mod budget;
mod costs;
mod task_spec;
#[cfg(test)]
mod tests;
mod timetable;
mod watch;

use std::cmp::Reverse;
use std::time::{Duration, Instant};

pub(super) use self::budget::Urgency;
use self::costs::Run;
pub(super) use self::task_spec::{ExclusiveCall, TaskSpec};
pub(super) use self::timetable::RETRY_ROUNDS;
use self::timetable::Timetable;
pub(super) use self::watch::{Job, JobId, OPENING_PATIENCE, OVERDUE, START_TIMEOUT};
use self::watch::{RunningJob, Watch};
use super::protocol::{DriverError, Silence};

/// A GPU that fails is tried again this soon, however long the interval.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// How often the child checks that it still has the same driver and GPUs.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(3);
/// A GPU is reported once all its readings have been tried, or this long after it was opened.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(2);
/// Opening a failed GPU and counting the GPUs are outside the budget. Before either is repeated, it
/// waits this many times as long as it took.
const REOPEN_PAUSE_FACTOR: u32 = 20;
const RECOUNT_PAUSE_FACTOR: u32 = 1000;
/// After a reading that took longer, the periods are planned at once and not when the round ends.
const REPLAN_AFTER_RUN: Duration = Duration::from_millis(5);
const MAX_READS_PER_GPU: usize = 3;
/// How long an exclusive job holds up the others.
const MAX_EXCLUSIVE_WAIT: Duration = Duration::from_secs(30);
/// A driver that takes longer for every call has no room for readings side by side.
const SATURATED_LATENCY: Duration = Duration::from_millis(50);
/// A reading that has not returned for this long may never do so.
const STUCK_AFTER: Duration = Duration::from_secs(120);
/// The order of the due readings is worked out again after this time.
const QUEUE_LIFETIME: Duration = Duration::from_millis(20);

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Next {
    Run(JobId, Job),
    WaitUntil(Instant),
    /// Another thread is running a job that is not set aside.
    Taken,
}

/// How a job ended.
#[derive(Debug, Default)]
pub(super) struct Outcome {
    /// The whole GPU fails with this error.
    pub failure: Option<DriverError>,
    /// A call has begun to fail, so a ping must show whether the others do too.
    pub has_new_error: bool,
    /// Everything that the job asked for is unsupported or forbidden.
    pub is_futile: bool,
    pub follow_up: Option<FollowUp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FollowUp {
    /// The reading is only half taken, and goes on after this time.
    Resume(Duration),
    /// The GPU has changed in a way that affects other readings.
    RepeatAll,
    /// The GPU is left alone for this long, once the readings that are due have been taken.
    Rest(Duration),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Standing {
    /// There is nothing to say yet.
    Starting,
    Up {
        answered_at: Instant,
        valid_until: Instant,
    },
    Asleep,
    /// `None` if it does not answer.
    Down(Option<DriverError>),
    /// Its calls fail, but that may not be the GPU's fault.
    Refused(DriverError),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Lateness {
    OnTime,
    Postponed,
    Unanswered,
}

#[derive(Clone)]
struct GpuSlot {
    open_at: Instant,
    is_asleep: bool,
    is_settled: bool,
    needs_ping: bool,
}

pub(super) struct Scheduler {
    timetable: Timetable,
    watch: Watch,
    gpus: Vec<GpuSlot>,
    interval: Duration,
    count_at: Instant,
    /// The readings that are due, last first, and when the list was made.
    queue: (Vec<Job>, Instant),
}

impl Scheduler {
    /// Each GPU is opened `stagger` after the one before it.
    pub fn new(
        specs: Vec<TaskSpec>,
        gpu_count: usize,
        interval: Duration,
        stagger: Duration,
        now: Instant,
    ) -> Self {
        let slot = |position: usize| GpuSlot {
            open_at: now + stagger * position as u32,
            is_asleep: false,
            is_settled: false,
            needs_ping: false,
        };
        Self {
            timetable: Timetable::new(specs, gpu_count, interval, now),
            watch: Watch::new(gpu_count, now),
            gpus: (0..gpu_count).map(slot).collect(),
            interval,
            count_at: now + RECOUNT_INTERVAL,
            queue: (Vec::new(), now),
        }
    }

    pub fn next(&mut self, now: Instant) -> Next {
        if self.active_until(now).is_some() {
            return Next::Taken;
        }
        if let Some(job) = self.choose(now) {
            if let Job::Read { gpu, kind } = job {
                self.timetable.begin(gpu, kind);
            }
            return Next::Run(self.watch.begin(job, now), job);
        }
        self.timetable.plan_if_needed(now);
        self.settle(now);
        Next::WaitUntil(self.next_wake_up(now))
    }

    /// When the running job will be set aside. `None` if no job keeps another from starting.
    pub fn active_until(&mut self, now: Instant) -> Option<Instant> {
        self.watch.update(now);
        self.watch.active_until()
    }

    fn choose(&mut self, now: Instant) -> Option<Job> {
        let unanswered = |gpu| self.watch.unanswered(gpu, now).count();
        let all = 0..self.gpus.len();
        if self.watch.is_blocked(now) {
            let pings = all.filter_map(|gpu| Some((gpu, self.first_call(gpu, now)?)));
            return Some(pings.min_by_key(|&(gpu, _)| unanswered(gpu))?.1);
        }
        for gpu in all.clone() {
            let is_closed = self.timetable.opened(gpu).is_none();
            if (is_closed || self.gpus[gpu].needs_ping || unanswered(gpu) > 0)
                && let Some(job) = self.first_call(gpu, now)
            {
                self.gpus[gpu].needs_ping = false;
                return Some(job);
            }
        }
        if now >= self.count_at && !self.watch.is_running(Job::CountGpus) {
            return Some(Job::CountGpus);
        }
        if self.watch.needs_witness(now) {
            let is_well = |&gpu: &usize| unanswered(gpu) == 0 && !self.has_failed(gpu);
            let witness = all.filter(is_well).find_map(|it| self.first_call(it, now));
            if witness.is_some() {
                return witness;
            }
        }
        self.choose_reading(now)
    }

    fn has_failed(&self, gpu: usize) -> bool {
        self.watch.gpu(gpu).failure.is_some()
    }

    /// The job that shows whether the GPU answers, if one may start.
    fn first_call(&self, gpu: usize, now: Instant) -> Option<Job> {
        let slot = &self.gpus[gpu];
        if self.timetable.opened(gpu).is_none() {
            let is_due = !slot.is_asleep && now >= slot.open_at;
            let job = Job::Open(gpu);
            return (is_due && !self.watch.is_running(job)).then_some(job);
        }
        let unanswered = self.watch.unanswered(gpu, now).count();
        (unanswered < 2 && self.running_pings(gpu) < 2).then_some(Job::Ping(gpu))
    }

    fn choose_reading(&mut self, now: Instant) -> Option<Job> {
        if now < self.queue.1 + QUEUE_LIFETIME
            && let Some(job) = self.take_from_queue(now)
        {
            return Some(job);
        }
        let mut due = Vec::new();
        for gpu in 0..self.gpus.len() {
            let kinds = self.timetable.dues(gpu).filter(|&(_, due)| due <= now);
            due.extend(kinds.map(|(kind, due)| (self.rank(gpu, kind, due), kind, gpu)));
        }
        due.sort_unstable_by_key(|&key| Reverse(key));
        let jobs = due.iter().map(|&(_, kind, gpu)| Job::Read { gpu, kind });
        self.queue = (jobs.collect(), now);
        self.take_from_queue(now)
    }

    /// Lower goes first. Values that are being exported must not go stale behind new ones.
    fn rank(&self, gpu: usize, kind: usize, due: Instant) -> (u8, Option<Instant>) {
        let has_run = self.timetable.has_run(gpu, kind);
        let is_essential = self.timetable.spec(kind).urgency == Urgency::Essential;
        match (self.may_be_slow(gpu, kind), has_run) {
            (false, _) if is_essential => (0, None),
            (false, true) => (1, None),
            (false, false) => (2, None),
            // A GPU that was slow itself goes last, because a slow run on another confirms the cost for all.
            (true, true) => (
                3,
                self.timetable.costs.get(gpu, kind).was_slow.then_some(due),
            ),
            (true, false) => (4, None),
        }
    }

    fn take_from_queue(&mut self, now: Instant) -> Option<Job> {
        while let Some(job) = self.queue.0.pop() {
            if matches!(job, Job::Read { gpu, kind } if self.may_read(gpu, kind, now)) {
                return Some(job);
            }
        }
        None
    }

    fn may_read(&self, gpu: usize, kind: usize, now: Instant) -> bool {
        if self.timetable.opened(gpu).is_none() {
            return false;
        }
        let spec = self.timetable.spec(kind);
        let is_essential = spec.urgency == Urgency::Essential;
        let mut reads_of_gpu = 0;
        for (other_gpu, other_kind, running) in self.watch.readings() {
            let other_call = self.timetable.spec(other_kind).exclusive;
            let is_exclusive = spec.exclusive.is_some() && other_call.is_some();
            // The same call to the same GPU would only get stuck too.
            let holds_up = (other_gpu, other_call) == (gpu, spec.exclusive)
                || !self.watch.gpu(other_gpu).is_down && now < running.began + MAX_EXCLUSIVE_WAIT;
            let has_no_room = !is_essential && self.watch.latency() > SATURATED_LATENCY;
            // Under a driver's lock, slow readings side by side would keep every other one waiting.
            let would_queue = self.may_be_slow(gpu, kind) && !self.watch.has_been_passed(running);
            if holds_up && (is_exclusive || has_no_room || would_queue)
                || (other_gpu, other_kind) == (gpu, kind)
            {
                return false;
            }
            reads_of_gpu += usize::from(other_gpu == gpu);
        }
        self.timetable.is_due(gpu, kind, now)
            && reads_of_gpu < MAX_READS_PER_GPU
            && self.watch.unanswered(gpu, now).next().is_none()
    }

    fn next_wake_up(&self, now: Instant) -> Instant {
        let next_tick = self.timetable.start_of(self.timetable.tick_at(now) + 1);
        let mut earliest = self
            .watch
            .next_update(now)
            .unwrap_or(now + RECOUNT_INTERVAL);
        let mut consider = |time: Instant| {
            if time > now {
                earliest = earliest.min(time);
            }
        };
        consider(self.count_at);
        for (gpu, slot) in self.gpus.iter().enumerate() {
            consider(slot.open_at);
            // A reading that is due but may not start is looked at again at the next tick.
            for (_, due) in self.timetable.dues(gpu) {
                consider(if due > now { due } else { next_tick });
            }
            if slot.is_asleep {
                consider(next_tick);
            }
        }
        earliest
    }

    /// `is_good` is false for an error other than "not supported".
    pub fn call_returned(&mut self, id: JobId, is_good: bool, now: Instant) {
        self.watch.call_returned(id, is_good, now);
    }

    pub fn finish(&mut self, id: JobId, outcome: Outcome, now: Instant) {
        let Some(running) = self.watch.end(id, now) else {
            return;
        };
        let took = now - running.began;
        match (running.job, outcome.failure) {
            (Job::CountGpus, _) => {
                let pause = RECOUNT_INTERVAL.max(took.min(OVERDUE) * RECOUNT_PAUSE_FACTOR);
                let tick = self.timetable.tick_at(now + pause);
                self.count_at = self.timetable.start_of(tick);
            }
            (Job::Open(gpu) | Job::Ping(gpu) | Job::Read { gpu, .. }, Some(error)) => {
                // The driver may have been reloaded or replaced.
                if !self.has_failed(gpu) {
                    self.count_at = now;
                }
                self.watch.fail(gpu, error);
                self.timetable.close(gpu);
                let pause = took.min(OVERDUE) * REOPEN_PAUSE_FACTOR;
                self.gpus[gpu].open_at = now + pause.max(self.interval.min(RETRY_INTERVAL));
            }
            (Job::Open(gpu), None) if !self.gpus[gpu].is_asleep => {
                self.timetable.open(gpu, now);
                self.gpus[gpu].is_settled = false;
                self.queue.0.clear();
            }
            (Job::Open(_) | Job::Ping(_), None) => {}
            (Job::Read { gpu, kind }, None) => {
                let run = Run {
                    began: running.began,
                    took,
                    calls: running.calls,
                    longest_call: running.longest_call,
                    peer_took: self
                        .peers(kind)
                        .map(|it| now - it.began)
                        .max()
                        .unwrap_or_default(),
                    is_futile: outcome.is_futile,
                };
                self.gpus[gpu].needs_ping |= outcome.has_new_error;
                self.finish_reading(gpu, kind, run, outcome.follow_up);
            }
        }
    }

    fn finish_reading(&mut self, gpu: usize, kind: usize, run: Run, follow_up: Option<FollowUp>) {
        let now = run.began + run.took;
        self.timetable.record(gpu, kind, run);
        match follow_up {
            Some(FollowUp::Resume(pause)) => self.timetable.resume(gpu, kind, now + pause),
            Some(FollowUp::RepeatAll) => {
                self.timetable.repeat_all(gpu, now);
                self.queue.0.clear();
            }
            Some(FollowUp::Rest(pause)) => self.timetable.rest(gpu, now, now + pause),
            None => {}
        }
        if run.took > REPLAN_AFTER_RUN {
            self.timetable.plan_if_needed(now);
            self.settle(now);
        }
    }

    /// A GPU that had failed has recovered once it has been read without failing again.
    fn settle(&mut self, now: Instant) {
        for (gpu, slot) in self.gpus.iter_mut().enumerate() {
            if !slot.is_settled
                && let Some(opened) = self.timetable.opened(gpu)
                && (now >= opened + SETTLE_TIMEOUT || self.timetable.has_run_all(gpu))
            {
                slot.is_settled = true;
                self.watch.recover(gpu, now);
            }
        }
    }

    /// A GPU that sleeps is not called. It is opened again when it wakes.
    pub fn set_asleep(&mut self, gpu: usize, is_asleep: bool, now: Instant) {
        self.gpus[gpu].is_asleep = is_asleep;
        if is_asleep {
            self.timetable.close(gpu);
            self.watch.recover(gpu, now);
        }
    }

    pub fn standing(&self, gpu: usize) -> Standing {
        let (slot, watch) = (&self.gpus[gpu], self.watch.gpu(gpu));
        match &watch.failure {
            _ if slot.is_asleep => Standing::Asleep,
            failure if watch.is_down => Standing::Down(failure.clone()),
            Some(error) => Standing::Refused(error.clone()),
            None if !slot.is_settled || self.timetable.opened(gpu).is_none() => Standing::Starting,
            None => {
                let answered_at = watch.answered_at;
                let dues = self.timetable.dues(gpu).map(|(_, due)| due);
                let next_call = dues.filter(|&due| due > answered_at).min();
                Standing::Up {
                    answered_at,
                    valid_until: next_call.unwrap_or(answered_at)
                        + self.timetable.essential_grace(),
                }
            }
        }
    }

    /// The kinds of reading whose values have just become stale.
    pub fn expire(&mut self, gpu: usize, now: Instant) -> Vec<usize> {
        let exclusive: Vec<_> = self.running_exclusive().collect();
        let delay = |kind| match exclusive.iter().any(|&it| it != Job::Read { gpu, kind }) {
            true => MAX_EXCLUSIVE_WAIT,
            false => Duration::ZERO,
        };
        self.timetable.expire(gpu, delay, now)
    }

    /// Whether [`Self::lateness`] may have changed for the GPU since the previous call.
    pub fn take_lateness_changed(&mut self, gpu: usize) -> bool {
        self.timetable.take_lateness_changed(gpu)
    }

    pub fn lateness(&self, gpu: usize, kind: usize) -> Lateness {
        if self.timetable.is_postponed(gpu, kind) {
            Lateness::Postponed
        } else if !self.timetable.has_value(gpu, kind) {
            Lateness::Unanswered
        } else {
            Lateness::OnTime
        }
    }

    pub fn period(&self, gpu: usize, kind: usize) -> Duration {
        self.timetable.period(gpu, kind)
    }

    /// Whether a call of this kind would say nothing about a GPU, because it may be slow on all.
    pub fn may_be_slow(&self, gpu: usize, kind: usize) -> bool {
        self.timetable.costs.is_slow(gpu, kind) || self.peers(kind).next().is_some()
    }

    /// The running readings of this kind.
    fn peers(&self, kind: usize) -> impl Iterator<Item = &RunningJob> {
        (self.watch.readings())
            .filter_map(move |(_, own, running)| (own == kind).then_some(running))
    }

    /// Whether this running reading is exclusive, and overlaps with another that is.
    pub fn overlaps(&self, gpu: usize, kind: usize) -> bool {
        let mut others = self
            .running_exclusive()
            .filter(|&it| it != Job::Read { gpu, kind });
        self.timetable.spec(kind).exclusive.is_some() && others.next().is_some()
    }

    fn running_exclusive(&self) -> impl Iterator<Item = Job> {
        let readings = self.watch.readings();
        let exclusive =
            readings.filter(|&(_, kind, _)| self.timetable.spec(kind).exclusive.is_some());
        exclusive.map(|(_, _, running)| running.job)
    }

    pub fn running_pings(&self, gpu: usize) -> usize {
        let jobs = self.watch.running();
        jobs.filter(|it| it.job == Job::Ping(gpu)).count()
    }

    /// Whether every reading has been tried on every GPU that answers.
    pub fn is_complete(&self) -> bool {
        (0..self.gpus.len()).all(|gpu| match self.standing(gpu) {
            Standing::Up { .. } => self.timetable.has_run_all(gpu),
            Standing::Starting => false,
            Standing::Refused(error) => error == DriverError::NoPermission,
            Standing::Asleep | Standing::Down(_) => true,
        })
    }

    pub fn has_stuck_reading(&self, gpu: usize, now: Instant) -> bool {
        self.watch.readings().any(|(own, kind, running)| {
            let expected = self.timetable.costs.get(own, kind).estimate;
            own == gpu && now > running.began + STUCK_AFTER + 2 * expected
        })
    }

    pub fn is_blocked(&self, now: Instant) -> bool {
        self.watch.is_blocked(now)
    }

    pub fn silence(&self, now: Instant) -> Option<Silence> {
        let readings = self.watch.readings();
        let expected = readings.map(|(gpu, kind, _)| self.timetable.costs.get(gpu, kind).estimate);
        self.watch.silence(expected.max().unwrap_or_default(), now)
    }

    /// The time spent in the driver since the previous call.
    pub fn take_call_time(&mut self, now: Instant) -> Duration {
        self.watch.take_busy_time(now)
    }
}
