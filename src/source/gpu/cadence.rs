//! Schedules the reads that are not made at every sample.

use std::time::{Duration, Instant};

#[derive(Debug)]
pub(super) struct Cadence {
    period: Duration,
    /// Half an interval, so that a round that comes slightly early still counts.
    slack: Duration,
    last: Option<Instant>,
}

impl Cadence {
    /// Due at once, and then every `rounds` intervals, or every `rounds` seconds if that is sooner.
    pub fn every(rounds: u32, interval: Duration) -> Self {
        Self {
            period: (interval.min(Duration::from_secs(1)) * rounds).max(interval),
            slack: interval / 2,
            last: None,
        }
    }

    pub fn period(&self) -> Duration {
        self.period
    }

    /// Returns whether the read is due, and if so starts the next period.
    pub fn start_if_due(&mut self, now: Instant) -> bool {
        let due = self
            .last
            .is_none_or(|last| now - last + self.slack >= self.period);
        if due {
            self.last = Some(now);
        }
        due
    }

    pub fn make_due(&mut self) {
        self.last = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_scales_with_short_intervals_and_never_skips_a_long_one() {
        for (milliseconds, rounds_read) in [(50, 10), (1000, 10), (5000, 50), (60_000, 100)] {
            let (start, interval) = (Instant::now(), Duration::from_millis(milliseconds));
            let mut cadence = Cadence::every(10, interval);
            let jitter = |round: u32| Duration::from_millis((round % 3).into());
            let due = (0..100)
                .filter(|&round| cadence.start_if_due(start + interval * round + jitter(round)));
            assert_eq!(due.count(), rounds_read, "at {interval:?}");
        }
    }
}
