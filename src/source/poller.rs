//! Repeats a read on a thread of its own, so that a read that hangs affects no other source.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::status::StatusTracker;
use super::{sample_lifetime, spawn_thread};
use crate::model::status::SourceProblem;
use crate::sync::Lock;

/// The shortest time between attempts to read something that the machine does not have.
const ABSENT_RETRY: Duration = Duration::from_secs(5);

/// The period of a read that is not urgent: every fifth sample, or every 5 s if that is sooner.
pub(super) fn slow_interval(interval: Duration) -> Duration {
    (interval.min(Duration::from_secs(1)) * 5).max(interval)
}

/// The period of a check that only backs up the kernel's notifications.
pub(super) fn backup_interval(interval: Duration) -> Duration {
    slow_interval(interval).clamp(Duration::from_secs(1), Duration::from_secs(5))
}

/// The latest result of a repeated read. The thread ends after the poller is dropped.
pub(super) struct Poller<T> {
    pub tracker: Arc<StatusTracker>,
    interval: Duration,
    /// The latest sample, and when its read began.
    latest: Arc<Mutex<Option<(Instant, T)>>>,
}

impl<T: Clone + Send + 'static> Poller<T> {
    /// A poller that never reads, because the path given by `flag` is empty.
    pub fn turned_off(name: &'static str, flag: &str) -> Self {
        Self {
            tracker: StatusTracker::turned_off(name, format!("turned off by an empty {flag}")),
            interval: Duration::MAX,
            latest: Arc::default(),
        }
    }

    pub fn start(
        name: &'static str,
        interval: Duration,
        read: impl FnMut(&StatusTracker) -> Result<T, SourceProblem> + Send + 'static,
    ) -> io::Result<Self> {
        Self::start_with_retry(name, interval, interval.max(ABSENT_RETRY), read)
    }

    /// `absent_retry` is the time between reads while the machine lacks what is read.
    pub fn start_with_retry(
        name: &'static str,
        interval: Duration,
        absent_retry: Duration,
        mut read: impl FnMut(&StatusTracker) -> Result<T, SourceProblem> + Send + 'static,
    ) -> io::Result<Self> {
        let poller = Self {
            tracker: StatusTracker::new(name, interval),
            interval,
            latest: Arc::default(),
        };
        let tracker = poller.tracker.clone();
        let latest = Arc::downgrade(&poller.latest);
        spawn_thread(name, move || {
            while let Some(latest) = latest.upgrade() {
                let started = Instant::now();
                let result = read(&tracker);
                let pause = match &result {
                    Err(problem) if problem.absent => absent_retry,
                    _ => interval,
                };
                let problem = result.as_ref().err().cloned();
                *latest.locked() = result.ok().map(|sample| (started, sample));
                tracker.report(problem.map_or(Ok(()), Err));
                thread::sleep(pause.saturating_sub(started.elapsed()));
            }
        })?;
        Ok(poller)
    }

    /// `None` if the last read failed or has expired.
    pub fn latest(&self) -> Option<T> {
        let latest = self.latest.locked();
        let (started, sample) = latest.as_ref()?;
        (started.elapsed() <= sample_lifetime(self.interval)).then(|| sample.clone())
    }
}
