//! When each reading of each GPU is due, and how long its value lasts.

use std::time::{Duration, Instant};

use super::budget::{self, Demand, Urgency};
use super::costs::{Cost, Costs, Run};
use super::task_spec::TaskSpec;
use crate::source::gpu::cadence::Cadence;
use crate::source::sample_lifetime;

/// The intervals between attempts at a reading that is unsupported or forbidden.
pub const RETRY_ROUNDS: u32 = 60;
/// The most that a value's life is extended because its reading must queue behind others.
const MAX_ESSENTIAL_DELAY: Duration = Duration::from_secs(10);
const MAX_DELAY: Duration = Duration::from_secs(60);
/// The periods are planned again once the costs have changed by this much in all.
const REPLAN_AFTER_CHANGE: Duration = Duration::from_millis(2);
/// After this long, a GPU's first slow readings too must keep to the budget.
const FREE_FIRST_READINGS: Duration = Duration::from_secs(45);
/// A value that is older is stale, even if the budget has no room for the next reading yet.
const MAX_ESSENTIAL_AGE: Duration = Duration::from_secs(60);
const MAX_AGE: Duration = Duration::from_secs(900);

/// One kind of reading on one GPU.
#[derive(Clone)]
struct Task {
    due: Instant,
    /// A new plan does not move `due`.
    is_pinned: bool,
    /// The tick in which it last began. `None` if it has not run since the GPU was opened.
    last_tick: Option<u64>,
    period: u32,
    /// The period at the time when it last began.
    period_at_last_run: u32,
    phase: f64,
    is_futile: bool,
    /// When its value was read. `None` if it has none.
    read_at: Option<Instant>,
}

#[derive(Clone)]
struct GpuTasks {
    tasks: Vec<Task>,
    opened: Option<Instant>,
    /// What falls due between these times waits for the second.
    rest: Option<(Instant, Instant)>,
    has_lateness_changed: bool,
}

pub struct Timetable {
    specs: Vec<TaskSpec>,
    /// For each kind, in ticks.
    usual_periods: Vec<u32>,
    retry_period: u32,
    pub costs: Costs,
    gpus: Vec<GpuTasks>,
    /// Readings are due at whole ticks from here, so that one wake-up serves them all.
    origin: Instant,
    tick: Duration,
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
            phase: 1.0,
            is_futile: false,
            read_at: None,
        };
        let gpu = GpuTasks {
            tasks: usual_periods.iter().map(task).collect(),
            opened: None,
            rest: None,
            has_lateness_changed: true,
        };
        Self {
            costs: Costs::new(&specs, gpu_count),
            gpus: vec![gpu; gpu_count],
            retry_period: ticks(RETRY_ROUNDS),
            usual_periods,
            specs,
            origin: now,
            tick,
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
        gpu_tasks.has_lateness_changed = true;
        self.costs.change = REPLAN_AFTER_CHANGE;
        for task in &mut gpu_tasks.tasks {
            (task.last_tick, task.read_at) = (None, None);
        }
        self.repeat_all(gpu, now);
    }

    pub fn close(&mut self, gpu: usize) {
        if self.gpus[gpu].opened.take().is_some() {
            self.costs.change = REPLAN_AFTER_CHANGE;
        }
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

    pub fn take_lateness_changed(&mut self, gpu: usize) -> bool {
        std::mem::take(&mut self.gpus[gpu].has_lateness_changed)
    }

    pub fn has_value(&self, gpu: usize, kind: usize) -> bool {
        self.gpus[gpu].tasks[kind].read_at.is_some()
    }

    /// Whether the budget has more than doubled the period of a reading that the GPU supports.
    pub fn is_postponed(&self, gpu: usize, kind: usize) -> bool {
        let task = &self.gpus[gpu].tasks[kind];
        !task.is_futile && task.period > 2 * self.usual_periods[kind]
    }

    pub fn period(&self, gpu: usize, kind: usize) -> Duration {
        self.tick.saturating_mul(self.gpus[gpu].tasks[kind].period)
    }

    pub fn begin(&mut self, gpu: usize, kind: usize) {
        let task = &mut self.gpus[gpu].tasks[kind];
        task.period_at_last_run = task.period;
    }

    /// A run that began before the GPU was last opened is ignored.
    pub fn record(&mut self, gpu: usize, kind: usize, run: Run) {
        if self.opened(gpu).is_none_or(|opened| run.began < opened) {
            return;
        }
        self.costs.learn(gpu, kind, run);
        let last_tick = self.tick_at(run.began);
        let task = &self.gpus[gpu].tasks[kind];
        let period = match (task.is_futile, run.is_futile) {
            (true, false) => self.usual_periods[kind],
            (_, true) => task.period.max(self.retry_period),
            _ => task.period,
        };
        let gap = if run.is_futile {
            period
        } else {
            task.gap(period)
        };
        let due = self.start_of(last_tick + u64::from(gap));
        let has_changed = task.read_at.is_none() || task.is_futile != run.is_futile;
        self.gpus[gpu].has_lateness_changed |= has_changed;
        if has_changed {
            self.costs.change = REPLAN_AFTER_CHANGE;
        }
        let task = &mut self.gpus[gpu].tasks[kind];
        *task = Task {
            due,
            is_pinned: false,
            last_tick: Some(last_tick),
            period,
            is_futile: run.is_futile,
            read_at: Some(run.began + run.took),
            ..*task
        };
    }

    /// Fits the periods to the costs. No reading becomes due earlier than `now`.
    pub fn plan_if_needed(&mut self, now: Instant) {
        if self.costs.change < REPLAN_AFTER_CHANGE {
            return;
        }
        self.costs.change = Duration::ZERO;
        (self.gpus.iter_mut()).for_each(|gpu| gpu.has_lateness_changed = true);
        let open: Vec<_> = (0..self.gpus.len())
            .filter(|&it| self.opened(it).is_some())
            .collect();
        let kinds = self.specs.len();
        let tasks = || {
            open.iter()
                .flat_map(|&gpu| (0..kinds).map(move |kind| (gpu, kind)))
        };
        let demands: Vec<_> = tasks().map(|(gpu, kind)| self.demand(gpu, kind)).collect();
        let periods = budget::periods(&demands, self.tick);
        for (position, ((gpu, kind), period)) in tasks().zip(periods).enumerate() {
            // Even the first in turn must not come back before the budget has paid for its last run.
            let earliest = (self.costs.get(gpu, kind).estimate * 10)
                .div_duration_f64(self.tick.saturating_mul(period));
            let phase = phase(position / kinds, open.len(), kind);
            self.gpus[gpu].tasks[kind].phase = phase.max(earliest).min(1.0);
            self.set_period(gpu, kind, period, now);
        }
    }

    fn set_period(&mut self, gpu: usize, kind: usize, period: u32, now: Instant) {
        let free_until = self.opened(gpu).unwrap_or(now) + FREE_FIRST_READINGS;
        let must_wait = now > free_until && self.costs.is_slow(gpu, kind);
        let task = &self.gpus[gpu].tasks[kind];
        let from_tick = match task.last_tick {
            Some(tick) => (task.period != period && !task.is_pinned).then_some(tick),
            None => (must_wait || !task.is_pinned).then(|| self.tick_at(free_until)),
        };
        let due = from_tick.map(|tick| self.start_of(tick + u64::from(task.gap(period))));
        let task = &mut self.gpus[gpu].tasks[kind];
        task.period = period;
        if let Some(due) = due {
            (task.due, task.is_pinned) = (due.max(task.due.min(now)), false);
        }
    }

    fn demand(&self, gpu: usize, kind: usize) -> Demand {
        let (usual_period, urgency) = match self.gpus[gpu].tasks[kind].is_futile {
            true => (self.retry_period, Urgency::Low),
            false => (self.usual_periods[kind], self.specs[kind].urgency),
        };
        let cost = self.costs.get(gpu, kind);
        Demand {
            usual_period,
            cost: cost.estimate.as_secs_f64(),
            calls: cost.calls,
            urgency,
        }
    }

    /// How long after it was due an essential reading may come before its value is stale.
    pub fn essential_grace(&self) -> Duration {
        sample_lifetime(self.costs.round_duration.min(MAX_ESSENTIAL_DELAY))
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
        let grace = sample_lifetime(self.costs.round_duration.min(MAX_DELAY));
        let tasks = &mut self.gpus[gpu];
        let mut expired = Vec::new();
        for (kind, (task, spec)) in tasks.tasks.iter_mut().zip(&self.specs).enumerate() {
            let due = task.due(tasks.rest);
            let is_stretched = task.period > self.usual_periods[kind];
            let Some(read_at) = task.read_at.filter(|_| due < now || is_stretched) else {
                continue;
            };
            let (grace, max_age) = match spec.urgency {
                Urgency::Essential => (essential_grace, MAX_ESSENTIAL_AGE),
                Urgency::Low => (grace, Duration::MAX),
                _ => (grace, MAX_AGE),
            };
            let Cost { estimate, took, .. } = self.costs.get(gpu, kind);
            let delay = spec.exclusive.map_or(Duration::ZERO, |_| delay(kind));
            let is_too_old = is_stretched && !task.is_futile && now - read_at > max_age;
            if is_too_old || now > due + grace + delay + 2 * took.max(estimate) {
                task.read_at = None;
                tasks.has_lateness_changed = true;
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
    fn gap(&self, period: u32) -> u32 {
        match f64::from(period) > 1.25 * f64::from(self.period_at_last_run) {
            true => (f64::from(period) * self.phase).ceil() as u32,
            false => period,
        }
    }
}

/// A fraction that spreads a kind's GPUs evenly over its period, and differs from kind to kind.
fn phase(gpu: usize, gpu_count: usize, kind: usize) -> f64 {
    const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;
    let offset = 1.0 - (kind as f64 * GOLDEN_RATIO).fract();
    (gpu as f64 + offset) / gpu_count as f64
}
