//! Measures how long something has lasted while this process was running.

use std::time::{Duration, Instant};

/// A gap between two observations counts as one step at most. A process that was stopped, or
/// starved by its host, therefore does not blame the lost time on a driver.
#[derive(Debug, Clone, Default)]
pub(super) struct Stopwatch {
    observed_at: Option<Instant>,
    elapsed: Duration,
}

impl Stopwatch {
    /// The owner must observe at least this often.
    pub const STEP: Duration = Duration::from_secs(1);

    pub fn observe(&mut self, now: Instant) {
        let previous = self.observed_at.replace(now).unwrap_or(now);
        self.elapsed += (now - previous).min(Self::STEP);
    }

    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }
}
