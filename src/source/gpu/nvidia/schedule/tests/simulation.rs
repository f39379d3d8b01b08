//! The scheduler and the real table of readings, with a simulated driver and clock.

use std::time::{Duration, Instant};

use strum::VariantArray;

use crate::model::gpu::ReadingKind;
use crate::source::gpu::nvidia::protocol::{DriverError, Silence};
use crate::source::gpu::nvidia::read::tasks::task;
use crate::source::gpu::nvidia::schedule::{Job, JobId, Next, Outcome, Scheduler, Standing};

pub const FAST: f64 = 0.000_005;
pub const NEVER: f64 = 1e6;

/// A job's GPU, and its kind of reading if it is one.
pub type Latency = Box<dyn FnMut(Option<usize>, Option<ReadingKind>) -> f64>;

struct Call {
    id: JobId,
    job: Job,
    calls_left: u32,
    returns: Instant,
}

pub struct Simulation {
    pub scheduler: Scheduler,
    pub now: Instant,
    /// Seconds for each call that begins from now on.
    pub latency: Latency,
    pub open_latency: Option<fn(usize) -> f64>,
    /// What every call to each GPU fails with.
    pub errors: Vec<Option<DriverError>>,
    pub has_one_lock: bool,
    pub has_mig: bool,
    pub seen: Seen,
    in_driver: Vec<Call>,
    read_at: Vec<Vec<Option<Instant>>>,
    valid_until: Vec<Option<Instant>>,
    wakes: Instant,
}

/// What a user would have seen since this was last reset.
#[derive(Default)]
pub struct Seen {
    pub down: Vec<usize>,
    pub expired: Vec<(usize, ReadingKind)>,
    /// A GPU that had been up was left without a valid report.
    pub was_unknown: bool,
    pub silence: Option<Silence>,
    pub call_time: Duration,
    pub oldest_essential: Duration,
    pub most_calls_to_one_gpu: usize,
    pub overlaps: usize,
    pub reads: Vec<(usize, ReadingKind)>,
}

impl Simulation {
    pub fn new(gpus: usize, interval_seconds: u64) -> Self {
        let specs = ReadingKind::VARIANTS.iter().map(|&kind| task(kind).spec);
        let (now, interval) = (Instant::now(), Duration::from_secs(interval_seconds));
        Self {
            scheduler: Scheduler::new(specs.collect(), gpus, interval, Duration::ZERO, now),
            now,
            latency: Box::new(|_, _| FAST),
            open_latency: None,
            errors: vec![None; gpus],
            has_one_lock: false,
            has_mig: false,
            seen: Seen::default(),
            in_driver: Vec::new(),
            read_at: vec![vec![None; ReadingKind::VARIANTS.len()]; gpus],
            valid_until: vec![None; gpus],
            wakes: now,
        }
    }

    /// Eight GPUs that have been read for a while. The next round is half a second away.
    pub fn running() -> Self {
        let mut simulation = Self::new(8, 1);
        simulation.run_for(20.5);
        simulation
    }

    pub fn run_for(&mut self, seconds: f64) -> &Seen {
        self.seen = Seen::default();
        let end = self.now + Duration::from_secs_f64(seconds);
        loop {
            let returns = self.in_driver.iter().map(|call| call.returns);
            let next = returns.chain([self.wakes]).min().unwrap().max(self.now);
            if next > end {
                self.now = end;
                self.seen.call_time += self.scheduler.take_call_time(end);
                return &self.seen;
            }
            self.now = next;
            self.return_calls();
            self.start_job();
            self.report();
        }
    }

    /// The process does not run. Calls that have returned meanwhile are noticed afterwards.
    pub fn pause(&mut self, seconds: f64) {
        self.now += Duration::from_secs_f64(seconds);
    }

    /// The GPUs after `last` go on hanging.
    pub fn unblock_up_to(&mut self, last: usize) {
        self.latency = Box::new(move |gpu, _| if gpu > Some(last) { NEVER } else { FAST });
        let calls = self.in_driver.iter_mut();
        let unblocked = calls.filter(|call| call.job.gpu() <= Some(last));
        unblocked.for_each(|call| call.returns = self.now);
    }

    pub fn is_up(&self, gpu: usize) -> bool {
        matches!(self.scheduler.standing(gpu), Standing::Up { valid_until, .. } if valid_until >= self.now)
    }

    pub fn all_up(&self) -> bool {
        (0..self.errors.len()).all(|gpu| self.is_up(gpu))
    }

    /// As many calls as the real readings make on an H100.
    fn call_count(&self, job: Job) -> u32 {
        use ReadingKind::*;
        let Job::Read { kind, .. } = job else {
            return 1;
        };
        match (ReadingKind::VARIANTS[kind], self.has_mig) {
            (XidEvents | Identity | ProcessUtilization, _) => 0,
            (MigInstances | MigMemory, false) => 0,
            (MigInstances, true) => 36,
            (MigMemory, true) => 7,
            (Processes, true) => 21,
            (Profile, true) => 16,
            (Processes | Board, _) => 3,
            (Profile | NvLinkTotals | Repairs, _) => 2,
            (Clocks | MaxClocks | PcieLink | TemperatureLimits, _) => 4,
            (NvLinkStates, _) => 18,
            _ => 1,
        }
    }

    fn begin_call(&mut self, id: JobId, job: Job, calls_left: u32) {
        let seconds = match (job, self.open_latency) {
            (Job::Open(gpu), Some(latency)) => latency(gpu),
            _ => (self.latency)(job.gpu(), kind_of(job)),
        };
        let ahead = self.in_driver.iter().filter(|_| self.has_one_lock);
        let begins = ahead.map(|call| call.returns).fold(self.now, Instant::max);
        self.in_driver.push(Call {
            id,
            job,
            calls_left,
            returns: begins + Duration::from_secs_f64(seconds),
        });
        let to_gpu = self.in_driver.iter().filter(|it| it.job.gpu() == job.gpu());
        self.seen.most_calls_to_one_gpu = self.seen.most_calls_to_one_gpu.max(to_gpu.count());
        let is_exclusive =
            |job| kind_of(job).is_some_and(|kind| task(kind).spec.exclusive.is_some());
        let exclusive = self.in_driver.iter().filter(|it| is_exclusive(it.job));
        self.seen.overlaps += usize::from(is_exclusive(job) && exclusive.count() > 1);
    }

    fn return_calls(&mut self) {
        while let Some(position) = self.in_driver.iter().position(|it| it.returns <= self.now) {
            let call = self.in_driver.remove(position);
            let error = call.job.gpu().and_then(|gpu| self.errors[gpu].clone());
            (self.scheduler).call_returned(call.id, error.is_none(), self.now);
            match call.calls_left {
                1 => self.finish(call.id, call.job, error),
                left => self.begin_call(call.id, call.job, left - 1),
            }
        }
    }

    fn finish(&mut self, id: JobId, job: Job, error: Option<DriverError>) {
        let mut outcome = Outcome::default();
        if let Job::Read { gpu, kind } = job {
            self.read_at[gpu][kind] = Some(self.now);
            self.seen.reads.push((gpu, ReadingKind::VARIANTS[kind]));
            outcome.has_new_error = error.is_some();
        } else {
            outcome.failure = error;
        }
        self.scheduler.finish(id, outcome, self.now);
    }

    fn start_job(&mut self) {
        self.wakes = loop {
            match self.scheduler.next(self.now) {
                Next::Run(id, job) => match self.call_count(job) {
                    0 => self.finish(id, job, None),
                    calls => self.begin_call(id, job, calls),
                },
                Next::Taken => break self.scheduler.active_until(self.now).unwrap(),
                Next::WaitUntil(until) => break until,
            }
        };
    }

    fn report(&mut self) {
        // Reports are slow to make in a debug build, and the child sends none in a fast round either.
        let mut calls = self.in_driver.iter();
        if calls.any(|call| call.returns < self.now + Duration::from_millis(1)) {
            return;
        }
        let seen = &mut self.seen;
        seen.silence = self.scheduler.silence(self.now).or(seen.silence.take());
        for gpu in 0..self.errors.len() {
            seen.was_unknown |= self.valid_until[gpu].is_some_and(|until| until < self.now);
            match self.scheduler.standing(gpu) {
                Standing::Up { valid_until, .. } => self.valid_until[gpu] = Some(valid_until),
                Standing::Down(_) if !seen.down.contains(&gpu) => seen.down.push(gpu),
                _ => continue,
            }
            let expired = self.scheduler.expire(gpu, self.now).into_iter();
            (seen.expired).extend(expired.map(|kind| (gpu, ReadingKind::VARIANTS[kind])));
            for kind in [
                ReadingKind::Memory,
                ReadingKind::Power,
                ReadingKind::MigMemory,
            ] {
                let age = self.read_at[gpu][kind as usize].map(|at| self.now - at);
                seen.oldest_essential = seen.oldest_essential.max(age.unwrap_or_default());
            }
        }
    }
}

fn kind_of(job: Job) -> Option<ReadingKind> {
    match job {
        Job::Read { kind, .. } => Some(ReadingKind::VARIANTS[kind]),
        _ => None,
    }
}

impl Seen {
    pub fn reads_of(&self, kind: ReadingKind) -> usize {
        self.reads.iter().filter(|(_, own)| *own == kind).count()
    }

    #[track_caller]
    pub fn assert_no_alarm(&self) {
        assert_eq!((&self.down[..], &self.silence), (&[][..], &None));
    }

    #[track_caller]
    pub fn assert_steady(&self) {
        self.assert_no_alarm();
        assert_eq!((&self.expired[..], self.was_unknown), (&[][..], false));
    }

    #[track_caller]
    pub fn assert_within_budget(&self, seconds: f64) {
        let share = self.call_time.as_secs_f64() / seconds;
        assert!(share <= 0.1, "{share} of the time in the driver");
    }
}
