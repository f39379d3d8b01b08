//! When each reading of each GPU is due, what it costs, and how long its value lasts.

use std::time::{Duration, Instant};

use super::budget::{self, Demand, Urgency};
use super::watch::OVERDUE;
use crate::source::gpu::cadence::Cadence;
use crate::source::sample_lifetime;

/// The intervals between attempts at a reading that is unsupported or forbidden.
pub const RETRY_ROUNDS: u32 = 60;
/// The most that a value's life is extended because its reading must queue behind others.
const MAX_ESSENTIAL_DELAY: Duration = Duration::from_secs(10);
const MAX_DELAY: Duration = Duration::from_secs(60);

/// What the scheduler needs to know about a kind of reading.
#[derive(Debug, Clone, Copy)]
pub struct TaskSpec {
    /// The usual period, in intervals.
    pub rounds: u32,
    pub urgency: Urgency,
    pub exclusive: Option<ExclusiveCall>,
}

/// These have given wrong answers when they overlapped, even on different GPUs, whatever `nvml.h` says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExclusiveCall {
    Fields,
    Gpm,
}

/// One execution of a task.
#[derive(Debug, Clone, Copy)]
pub struct Run {
    pub began: Instant,
    pub took: Duration,
    pub calls: u32,
    /// Everything that it asked for is unsupported or forbidden.
    pub is_futile: bool,
}

/// One kind of reading on one GPU.
#[derive(Clone)]
struct Task {
    due: Instant,
    /// A new plan does not move `due`.
    is_pinned: bool,
    /// The tick in which it last began. `None` if it has not run since the GPU was opened.
    last_tick: Option<u64>,
    period: u32,
    period_at_last_run: u32,
    latest_duration: Duration,
    cost: Duration,
    calls: u32,
    is_futile: bool,
    has_value: bool,
}

#[derive(Clone)]
struct GpuTasks {
    tasks: Vec<Task>,
    opened: Option<Instant>,
    /// What falls due between these times waits for the second.
    rest: Option<(Instant, Instant)>,
}

pub struct Timetable {
    specs: Vec<TaskSpec>,
    /// For each kind, in ticks.
    usual_periods: Vec<u32>,
    retry_period: u32,
    /// For each kind, the GPU on which it last made a call.
    latest_gpu: Vec<Option<usize>>,
    gpus: Vec<GpuTasks>,
    /// Readings are due at whole ticks from here, so that one wake-up serves them all.
    origin: Instant,
    tick: Duration,
    /// The time that it takes to make every reading once, which is the longest that one can queue.
    round_duration: Duration,
}

impl Timetable {
    pub fn new(specs: Vec<TaskSpec>, gpu_count: usize, interval: Duration, now: Instant) -> Self {
        let tick = interval.div_f64(interval.as_secs_f64().ceil());
        let ticks = |rounds| {
            let period = Cadence::every(rounds, interval).period();
            period.div_duration_f64(tick).round() as u32
        };
        let usual_periods: Vec<_> = specs.iter().map(|spec| ticks(spec.rounds)).collect();
        let task = |&period| Task {
            due: now,
            is_pinned: true,
            last_tick: None,
            period,
            period_at_last_run: period,
            latest_duration: Duration::ZERO,
            cost: Duration::ZERO,
            calls: 0,
            is_futile: false,
            has_value: false,
        };
        let gpu = GpuTasks {
            tasks: usual_periods.iter().map(task).collect(),
            opened: None,
            rest: None,
        };
        Self {
            latest_gpu: vec![None; specs.len()],
            gpus: vec![gpu; gpu_count],
            retry_period: ticks(RETRY_ROUNDS),
            usual_periods,
            specs,
            origin: now,
            tick,
            round_duration: Duration::ZERO,
        }
    }

    pub fn spec(&self, kind: usize) -> TaskSpec {
        self.specs[kind]
    }

    pub fn tick_at(&self, time: Instant) -> u64 {
        ((time - self.origin).as_nanos() / self.tick.as_nanos().max(1)) as u64
    }

    pub fn start_of(&self, tick: u64) -> Instant {
        self.origin + Duration::from_nanos(tick.saturating_mul(self.tick.as_nanos() as u64))
    }

    /// Makes every reading due. What has been learnt about their costs is kept.
    pub fn open(&mut self, gpu: usize, now: Instant) {
        let gpu_tasks = &mut self.gpus[gpu];
        (gpu_tasks.opened, gpu_tasks.rest) = (Some(now), None);
        for task in &mut gpu_tasks.tasks {
            (task.last_tick, task.has_value) = (None, false);
        }
        self.repeat_all(gpu, now);
    }

    pub fn close(&mut self, gpu: usize) {
        self.gpus[gpu].opened = None;
    }

    pub fn opened(&self, gpu: usize) -> Option<Instant> {
        self.gpus[gpu].opened
    }

    pub fn repeat_all(&mut self, gpu: usize, now: Instant) {
        (0..self.specs.len()).for_each(|kind| self.repeat(gpu, kind, now));
    }

    pub fn repeat(&mut self, gpu: usize, kind: usize, at: Instant) {
        let task = &mut self.gpus[gpu].tasks[kind];
        (task.due, task.is_pinned) = (at, true);
    }

    /// The task counts as not yet taken until it has run again.
    pub fn resume(&mut self, gpu: usize, kind: usize, at: Instant) {
        self.repeat(gpu, kind, at);
        self.gpus[gpu].tasks[kind].last_tick = None;
    }

    pub fn rest(&mut self, gpu: usize, from: Instant, until: Instant) {
        let until = self.start_of(self.tick_at(until));
        self.gpus[gpu].rest = Some((from, until));
    }

    /// Each of the GPU's kinds of reading, and when it is due. None if the GPU is not open.
    pub fn dues(&self, gpu: usize) -> impl Iterator<Item = (usize, Instant)> {
        let gpu = &self.gpus[gpu];
        let tasks = gpu.opened.map_or(&[][..], |_| &gpu.tasks);
        tasks.iter().map(|task| task.due(gpu.rest)).enumerate()
    }

    pub fn is_due(&self, gpu: usize, kind: usize, now: Instant) -> bool {
        let gpu = &self.gpus[gpu];
        gpu.tasks[kind].due(gpu.rest) <= now
    }

    pub fn has_run(&self, gpu: usize, kind: usize) -> bool {
        self.gpus[gpu].tasks[kind].last_tick.is_some()
    }

    pub fn has_run_all(&self, gpu: usize) -> bool {
        (0..self.specs.len()).all(|kind| self.has_run(gpu, kind))
    }

    pub fn has_value(&self, gpu: usize, kind: usize) -> bool {
        self.gpus[gpu].tasks[kind].has_value
    }

    /// Whether the budget has more than doubled the period of a reading that the GPU supports.
    pub fn is_postponed(&self, gpu: usize, kind: usize) -> bool {
        let task = &self.gpus[gpu].tasks[kind];
        !task.is_futile && task.period > 2 * self.usual_periods[kind]
    }

    pub fn period(&self, gpu: usize, kind: usize) -> Duration {
        self.tick.saturating_mul(self.gpus[gpu].tasks[kind].period)
    }

    /// The higher of the task's own learnt cost and that of the latest task of its kind.
    pub fn expected_cost(&self, gpu: usize, kind: usize) -> Duration {
        let cost = |gpu: usize| self.gpus[gpu].tasks[kind].cost;
        cost(gpu).max(self.latest_gpu[kind].map_or(Duration::ZERO, cost))
    }

    /// Whether the calls were slow the last time, on this GPU or on the latest to make them.
    pub fn was_slow(&self, gpu: usize, kind: usize) -> bool {
        let was_slow = |gpu: usize| {
            let task = &self.gpus[gpu].tasks[kind];
            task.latest_duration > OVERDUE * task.calls.max(1)
        };
        was_slow(gpu) || self.latest_gpu[kind].is_some_and(was_slow)
    }

    /// A run that began before the GPU was last opened is ignored.
    pub fn record(&mut self, gpu: usize, kind: usize, run: Run) {
        if self.opened(gpu).is_none_or(|opened| run.began < opened) {
            return;
        }
        self.learn_cost(gpu, kind, run);
        let last_tick = self.tick_at(run.began);
        let task = &self.gpus[gpu].tasks[kind];
        let period = match (task.is_futile, run.is_futile) {
            (true, false) => self.usual_periods[kind],
            (_, true) => task.period.max(self.retry_period),
            _ => task.period,
        };
        let due = self.start_of(last_tick + u64::from(period));
        let task = &mut self.gpus[gpu].tasks[kind];
        self.round_duration = (self.round_duration + run.took).saturating_sub(task.latest_duration);
        *task = Task {
            due,
            is_pinned: false,
            last_tick: Some(last_tick),
            period,
            period_at_last_run: period,
            latest_duration: run.took,
            calls: run.calls,
            is_futile: run.is_futile,
            has_value: true,
            ..*task
        };
    }

    /// One long run may be a stall of the whole driver or of the host. It counts only as far as the
    /// run before it agrees, on this GPU or on another.
    fn learn_cost(&mut self, gpu: usize, kind: usize, run: Run) {
        let own = &self.gpus[gpu].tasks[kind];
        let (former_cost, mut earlier) = (own.cost, own.latest_duration);
        if run.calls > 0
            && let Some(other) = self.latest_gpu[kind].replace(gpu)
        {
            let other = &mut self.gpus[other].tasks[kind];
            earlier = earlier.max(other.latest_duration);
            other.cost = other.cost.max(other.latest_duration.min(2 * run.took));
        }
        // The driver has become fast again, so the other GPUs need not wait for their own turn.
        if run.calls > 0 && former_cost > (4 * run.took).max(Duration::from_millis(1)) {
            let others = self.gpus.iter_mut().map(|gpu| &mut gpu.tasks[kind]);
            for other in others.filter(|other| other.cost <= 2 * former_cost) {
                other.cost = other.cost.min(run.took);
            }
        }
        self.gpus[gpu].tasks[kind].cost = run.took.min(2 * earlier);
    }

    /// Fits the periods to the costs. No reading becomes due earlier than `now`.
    pub fn plan(&mut self, now: Instant) {
        let mut demands = Vec::new();
        for gpu in self.gpus.iter().filter(|gpu| gpu.opened.is_some()) {
            demands.extend((gpu.tasks.iter().enumerate()).map(|(kind, it)| self.demand(kind, it)));
        }
        let periods = budget::periods(&demands, self.tick);
        let (kinds, open_count) = (self.specs.len(), demands.len() / self.specs.len().max(1));
        let mut gpus = std::mem::take(&mut self.gpus);
        let open = gpus.iter_mut().filter(|gpu| gpu.opened.is_some());
        let tasks = open.flat_map(|gpu| &mut gpu.tasks).enumerate();
        for ((position, task), period) in tasks.zip(periods) {
            let has_changed = std::mem::replace(&mut task.period, period) != period;
            if let Some(last_tick) = task.last_tick.filter(|_| has_changed && !task.is_pinned) {
                let phase = phase(position / kinds, open_count, position % kinds);
                let due = self.start_of(last_tick + u64::from(task.next_gap(phase)));
                task.due = due.max(task.due.min(now));
            }
        }
        self.gpus = gpus;
    }

    fn demand(&self, kind: usize, task: &Task) -> Demand {
        let (usual_period, urgency) = match task.is_futile {
            true => (self.retry_period, Urgency::Low),
            false => (self.usual_periods[kind], self.specs[kind].urgency),
        };
        Demand {
            usual_period,
            cost: task.cost.as_secs_f64(),
            calls: task.calls,
            urgency,
        }
    }

    /// How long after it was due an essential reading may come before its value is stale.
    pub fn essential_grace(&self) -> Duration {
        sample_lifetime(self.round_duration.min(MAX_ESSENTIAL_DELAY))
    }

    /// The kinds whose values have just become stale. `delay` says how much longer than usual a
    /// kind may have to wait.
    pub fn expire(
        &mut self,
        gpu: usize,
        delay: impl Fn(usize) -> Duration,
        now: Instant,
    ) -> Vec<usize> {
        let essential_grace = self.essential_grace();
        let grace = sample_lifetime(self.round_duration.min(MAX_DELAY));
        let gpu = &mut self.gpus[gpu];
        let mut expired = Vec::new();
        for (kind, (task, spec)) in gpu.tasks.iter_mut().zip(&self.specs).enumerate() {
            let due = task.due(gpu.rest);
            if !task.has_value || due >= now {
                continue;
            }
            let grace = match spec.urgency {
                Urgency::Essential => essential_grace,
                _ if spec.exclusive.is_some() => grace + delay(kind),
                _ => grace,
            };
            if now > due + grace + 2 * task.latest_duration {
                (task.has_value, task.is_pinned) = (false, true);
                expired.push(kind);
            }
        }
        expired
    }
}

impl Task {
    fn due(&self, rest: Option<(Instant, Instant)>) -> Instant {
        match rest {
            Some((from, until)) if self.due > from && !self.is_pinned => self.due.max(until),
            _ => self.due,
        }
    }

    /// The ticks from the last run to the next. When a period has just grown, the gap is a fraction
    /// of it, so that the tasks do not all fall due together.
    fn next_gap(&self, phase: f64) -> u32 {
        match f64::from(self.period) > 1.25 * f64::from(self.period_at_last_run) {
            true => (f64::from(self.period) * phase).ceil() as u32,
            false => self.period,
        }
    }
}

/// A fraction that spreads a kind's GPUs evenly over its period, and differs from kind to kind.
fn phase(gpu: usize, gpu_count: usize, kind: usize) -> f64 {
    const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;
    let offset = 1.0 - (kind as f64 * GOLDEN_RATIO).fract();
    (gpu as f64 + offset) / gpu_count as f64
}
