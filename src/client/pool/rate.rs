//! Events per second over the last minute, in constant memory.

use std::time::Duration;

const WINDOW_SECONDS: u64 = 60;

#[derive(Debug)]
pub(super) struct RateWindow {
    pub total: u64,
    newest_second: u64,
    by_second: [u64; WINDOW_SECONDS as usize],
}

impl Default for RateWindow {
    fn default() -> Self {
        Self {
            total: 0,
            newest_second: 0,
            by_second: [0; _],
        }
    }
}

impl RateWindow {
    pub fn count(&mut self, now: Duration) {
        self.advance(now);
        self.total += 1;
        *self.slot(self.newest_second) += 1;
    }

    /// Divides by the whole window even if the pool is younger, since it had no events before then.
    pub fn per_second(&mut self, now: Duration) -> f64 {
        self.advance(now);
        self.by_second.iter().sum::<u64>() as f64 / WINDOW_SECONDS as f64
    }

    /// Clears the seconds that have left the window. `now` may be in the past, because threads read
    /// the clock before they take the lock.
    fn advance(&mut self, now: Duration) {
        if now.as_secs() > self.newest_second {
            for second in (self.newest_second + 1..=now.as_secs()).take(WINDOW_SECONDS as usize) {
                *self.slot(second) = 0;
            }
            self.newest_second = now.as_secs();
        }
    }

    fn slot(&mut self, second: u64) -> &mut u64 {
        &mut self.by_second[(second % WINDOW_SECONDS) as usize]
    }
}
