//! The calls that are in the driver, and what their answers say about each GPU.
//!
//! Time alone proves nothing, because the driver, the host or this process may be held up as a
//! whole. A GPU is down only once other GPUs have answered a series of calls while it has not.

use std::time::{Duration, Instant};

use crate::source::gpu::nvidia::protocol::{DriverError, Silence};
use crate::source::gpu::stopwatch::Stopwatch;

/// Other work goes on without a call that takes this much longer than calls have lately taken.
pub const OVERDUE: Duration = Duration::from_millis(200);
const MAX_OVERDUE: Duration = Duration::from_secs(15);
/// It also goes on without a job of many calls that takes this long.
const LONG_JOB: Duration = Duration::from_secs(1);

/// The answers from other GPUs that it takes to call a GPU down, and the time between them.
const WITNESSES: u32 = 6;
const WITNESS_SPACING: Duration = Duration::from_millis(500);
/// The driver attaches GPUs in turn, at its start and after a stall. One is then down only this long
/// after the latest progress on any.
pub const OPENING_PATIENCE: Duration = Duration::from_secs(30);
const STALLED_AFTER: Duration = Duration::from_secs(3);

const REFUSED_AFTER: Duration = Duration::from_secs(2);
const SILENT_AFTER: Duration = Duration::from_secs(10);
/// The same for a driver that is starting.
pub const START_TIMEOUT: Duration = Duration::from_secs(40);

/// Some calls that one thread makes in turn. GPUs and kinds of reading are given by position.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Job {
    CountGpus,
    Open(usize),
    /// Asks only whether the GPU answers.
    Ping(usize),
    Read {
        gpu: usize,
        kind: usize,
    },
}

impl Job {
    pub fn gpu(self) -> Option<usize> {
        match self {
            Self::CountGpus => None,
            Self::Open(gpu) | Self::Ping(gpu) | Self::Read { gpu, .. } => Some(gpu),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct JobId(u64);

pub struct RunningJob {
    id: JobId,
    pub job: Job,
    pub began: Instant,
    pub calls: u32,
    pub longest_call: Duration,
    /// Other jobs may start beside it.
    pub is_set_aside: bool,
    call_began: Instant,
    /// Calls are numbered in the order in which they begin.
    call_number: u64,
}

#[derive(Clone)]
pub struct GpuWatch {
    pub answered_at: Instant,
    /// Why every call to the GPU fails.
    pub failure: Option<DriverError>,
    pub is_down: bool,
    /// The number of the newest call, to any GPU, at the time when this GPU last returned one.
    returned_after: u64,
    latest_call: Duration,
    doubt: Option<Doubt>,
}

#[derive(Clone)]
struct Doubt {
    since: Instant,
    /// A witness is a call with a higher number.
    after_call: u64,
    witnesses: u32,
    next_witness: Instant,
    /// The GPU is being opened, or was caught in a stall of the whole driver.
    is_opening: bool,
}

pub struct Watch {
    running: Vec<RunningJob>,
    gpus: Vec<GpuWatch>,
    newest_call: u64,
    newest_returned_call: u64,
    recent_calls: [Duration; 8],
    opening_progress: Instant,
    stall_ended: Option<Instant>,
    /// Runs while the driver is blocked or refuses every GPU.
    quiet: Stopwatch,
    /// The time with a job running, up to `counted_until`, that has not been taken yet.
    busy: Duration,
    counted_until: Instant,
}

impl Watch {
    pub fn new(gpu_count: usize, now: Instant) -> Self {
        let gpu = GpuWatch {
            answered_at: now,
            failure: None,
            is_down: false,
            returned_after: 0,
            latest_call: Duration::ZERO,
            doubt: None,
        };
        Self {
            running: Vec::new(),
            gpus: vec![gpu; gpu_count],
            newest_call: 0,
            newest_returned_call: 0,
            recent_calls: Default::default(),
            opening_progress: now,
            stall_ended: None,
            quiet: Stopwatch::default(),
            busy: Duration::ZERO,
            counted_until: now,
        }
    }

    pub fn gpu(&self, gpu: usize) -> &GpuWatch {
        &self.gpus[gpu]
    }

    pub fn running(&self) -> impl Iterator<Item = &RunningJob> {
        self.running.iter()
    }

    /// The running jobs that take a reading, each after its GPU and its kind.
    pub fn readings(&self) -> impl Iterator<Item = (usize, usize, &RunningJob)> {
        self.running().filter_map(|running| match running.job {
            Job::Read { gpu, kind } => Some((gpu, kind, running)),
            _ => None,
        })
    }

    pub fn is_running(&self, job: Job) -> bool {
        self.running().any(|it| it.job == job)
    }

    pub fn begin(&mut self, job: Job, now: Instant) -> JobId {
        self.count_busy_time(now);
        self.newest_call += 1;
        let id = JobId(self.newest_call);
        self.running.push(RunningJob {
            id,
            job,
            began: now,
            calls: 0,
            longest_call: Duration::ZERO,
            is_set_aside: false,
            call_began: now,
            call_number: self.newest_call,
        });
        id
    }

    /// `is_good` is false for an error other than "not supported".
    pub fn call_returned(&mut self, id: JobId, is_good: bool, now: Instant) {
        let Some(running) = self.running.iter_mut().find(|it| it.id == id) else {
            return;
        };
        let (job, number, took) = (running.job, running.call_number, now - running.call_began);
        let returned_after = self.newest_call;
        self.newest_call += 1;
        (running.call_began, running.call_number) = (now, self.newest_call);
        running.calls += 1;
        running.longest_call = running.longest_call.max(took);
        let Some(gpu) = job.gpu() else { return };

        self.newest_returned_call = self.newest_returned_call.max(number);
        self.recent_calls.rotate_left(1);
        self.recent_calls[7] = took;
        let watch = &mut self.gpus[gpu];
        (watch.returned_after, watch.latest_call) = (returned_after, took);
        if watch.failure.is_some() {
            return;
        }
        if matches!(job, Job::Open(_)) {
            self.opening_progress = now;
        }
        self.note_answer(gpu, now);
        if is_good {
            self.end_quiet(now);
            self.count_witness(number, now);
        }
    }

    fn note_answer(&mut self, gpu: usize, now: Instant) {
        let watch = &mut self.gpus[gpu];
        (watch.answered_at, watch.is_down) = (now, false);
        if watch.doubt.take().is_some_and(|doubt| doubt.is_opening) {
            self.opening_progress = now;
        }
    }

    fn end_quiet(&mut self, now: Instant) {
        if self.quiet.elapsed() >= STALLED_AFTER {
            self.opening_progress = now;
            self.stall_ended = Some(now);
            let doubts = self.gpus.iter_mut().flat_map(|gpu| &mut gpu.doubt);
            doubts.for_each(|doubt| doubt.is_opening = true);
        }
        self.quiet.reset();
    }

    fn count_witness(&mut self, call_number: u64, now: Instant) {
        for gpu in &mut self.gpus {
            let is_witness =
                |it: &&mut Doubt| call_number > it.after_call && now >= it.next_witness;
            let Some(doubt) = gpu.doubt.as_mut().filter(is_witness) else {
                continue;
            };
            doubt.witnesses += 1;
            doubt.next_witness = now + WITNESS_SPACING;
            let patient_until = match doubt.is_opening {
                true => doubt.since.max(self.opening_progress) + OPENING_PATIENCE,
                // A GPU whose every call is slow would otherwise go down before each answer.
                false => doubt.since + 2 * gpu.latest_call,
            };
            if doubt.witnesses >= WITNESSES && now >= patient_until {
                (gpu.is_down, gpu.doubt) = (true, None);
            }
        }
    }

    pub fn end(&mut self, id: JobId, now: Instant) -> Option<RunningJob> {
        self.count_busy_time(now);
        let position = self.running.iter().position(|it| it.id == id)?;
        Some(self.running.remove(position))
    }

    /// The driver's own word that a GPU is lost or needs a reset needs no witnesses.
    pub fn fail(&mut self, gpu: usize, error: DriverError) {
        let watch = &mut self.gpus[gpu];
        watch.is_down |= error.blames_gpu();
        watch.failure = Some(error);
    }

    pub fn recover(&mut self, gpu: usize, now: Instant) {
        if self.gpus[gpu].failure.take().is_some() {
            self.note_answer(gpu, now);
            self.end_quiet(now);
        }
    }

    /// The duration of the quickest of the latest calls.
    pub fn latency(&self) -> Duration {
        self.recent_calls.into_iter().min().unwrap_or_default()
    }

    fn overdue_at(&self, running: &RunningJob) -> Instant {
        running.call_began + (OVERDUE + 2 * self.latency()).min(MAX_OVERDUE)
    }

    /// When the job that is not set aside will be, unless it ends first.
    pub fn active_until(&self) -> Option<Instant> {
        let active = self.running().find(|it| !it.is_set_aside)?;
        let overdue = self.overdue_at(active);
        Some(overdue.min(active.began + LONG_JOB.max(overdue - active.call_began)))
    }

    /// Whether an overdue call may be holding up the whole driver: no later call has returned.
    pub fn is_blocked(&self, now: Instant) -> bool {
        (self.running()).any(|it| !self.has_been_passed(it) && now >= self.overdue_at(it))
    }

    /// Whether a later call has returned, which shows that the job's call holds up no other.
    pub fn has_been_passed(&self, running: &RunningJob) -> bool {
        running.call_number < self.newest_returned_call
    }

    /// The GPU's overdue calls that began after its latest answer.
    pub fn unanswered(&self, gpu: usize, now: Instant) -> impl Iterator<Item = &RunningJob> {
        self.running().filter(move |it| {
            it.job.gpu() == Some(gpu)
                && it.call_number > self.gpus[gpu].returned_after
                && now >= self.overdue_at(it)
        })
    }

    pub fn needs_witness(&self, now: Instant) -> bool {
        let mut doubts = self.gpus.iter().flat_map(|gpu| &gpu.doubt);
        doubts.any(|doubt| now >= doubt.next_witness)
    }

    /// Sets an overdue job aside, and begins or ends the doubts about each GPU.
    pub fn update(&mut self, now: Instant) {
        let is_well = |gpu: &GpuWatch| gpu.failure.is_none() && gpu.doubt.is_none();
        if self.running.is_empty() && self.gpus.iter().all(is_well) {
            return self.quiet.reset();
        }
        if self.active_until().is_some_and(|until| now >= until) {
            (self.running.iter_mut()).for_each(|it| it.is_set_aside = true);
        }
        for gpu in 0..self.gpus.len() {
            let unanswered = self.unanswered(gpu, now).count();
            let is_opening = unanswered > 0 && self.is_running(Job::Open(gpu));
            let watch = &mut self.gpus[gpu];
            let is_in_doubt = match &watch.failure {
                Some(error) => *error != DriverError::NoPermission,
                // One call may be of a slow kind. The second is of another kind.
                None => unanswered > 1 || is_opening,
            };
            if !is_in_doubt || watch.is_down {
                watch.doubt = None;
            } else if watch.doubt.is_none() {
                let follows_stall = self.stall_ended.is_some_and(|at| now < at + STALLED_AFTER);
                watch.doubt = Some(Doubt {
                    since: now,
                    after_call: self.newest_call,
                    witnesses: 0,
                    next_witness: now,
                    is_opening: is_opening || follows_stall,
                });
            }
        }
        match self.is_blocked(now) || self.refusal().is_some() {
            true => self.quiet.observe(now),
            false => self.quiet.reset(),
        }
    }

    /// When [`Self::update`] must next be called, if anything is amiss.
    pub fn next_update(&self, now: Instant) -> Option<Instant> {
        let is_amiss = !self.running.is_empty() || self.gpus.iter().any(|it| it.failure.is_some());
        let overdue = self.running().map(|it| self.overdue_at(it));
        let doubts = self.gpus.iter().flat_map(|gpu| &gpu.doubt);
        let times = overdue.chain(doubts.map(|doubt| doubt.next_witness));
        let regular = is_amiss.then(|| now + Stopwatch::STEP);
        times.filter(|&time| time > now).chain(regular).min()
    }

    /// Why no GPU answers. `expected` is how long the running jobs are known to take.
    pub fn silence(&self, expected: Duration, now: Instant) -> Option<Silence> {
        if self.is_blocked(now) {
            let is_starting = self.running().any(|it| matches!(it.job, Job::Open(_)));
            let patience = match is_starting {
                true => START_TIMEOUT,
                false => SILENT_AFTER + 2 * expected,
            };
            return (self.quiet.elapsed() >= patience).then_some(Silence::Blocked);
        }
        let error = self.refusal()?.clone();
        (self.quiet.elapsed() >= REFUSED_AFTER).then_some(Silence::Refused(error))
    }

    /// An error of the GPUs that are not down, if all of them fail.
    fn refusal(&self) -> Option<&DriverError> {
        let mut failures = (self.gpus.iter().filter(|gpu| !gpu.is_down)).map(|gpu| &gpu.failure);
        let first = failures.next()?.as_ref();
        first.filter(|_| failures.all(Option::is_some))
    }

    /// The time with at least one job running, since the previous call.
    pub fn take_busy_time(&mut self, now: Instant) -> Duration {
        self.count_busy_time(now);
        std::mem::take(&mut self.busy)
    }

    fn count_busy_time(&mut self, now: Instant) {
        if !self.running.is_empty() {
            self.busy += now - self.counted_until;
        }
        self.counted_until = now;
    }
}
