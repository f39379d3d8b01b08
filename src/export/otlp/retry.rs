//! How long to wait before trying again.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::response::ExportResult;

const FIRST_WAIT: Duration = Duration::from_millis(250);
const MAX_WAIT: Duration = Duration::from_secs(30);
/// The longest `Retry-After` that is honoured.
const MAX_REQUESTED_WAIT: Duration = Duration::from_secs(3600);

/// The wait doubles with each failure.
#[derive(Default)]
pub(crate) struct Backoff(Duration);

impl Backoff {
    /// Adds jitter, so that a fleet of agents does not retry all at once.
    pub fn next(&mut self, requested: Option<Duration>) -> Duration {
        self.0 = (self.0 * 2).clamp(FIRST_WAIT, MAX_WAIT);
        let jitter = self.0.mul_f64(fastrand::f64() / 2.0);
        requested
            .unwrap_or_default()
            .clamp(self.0 / 2, MAX_REQUESTED_WAIT)
            + jitter
    }
}

/// Retries a transient failure a few times, until `deadline`. For data that is not spooled.
pub(super) async fn with_retries(
    deadline: Instant,
    attempt: impl AsyncFn() -> ExportResult,
) -> ExportResult {
    const RETRIES: usize = 4;
    let mut backoff = Backoff::default();
    for _ in 0..RETRIES {
        match attempt().await {
            Err(failure) if failure.reason.is_transient() => {
                let wait = backoff.next(failure.retry_after);
                if Instant::now() + wait >= deadline {
                    return Err(failure);
                }
                sleep(wait).await;
            }
            result => return result,
        }
    }
    attempt().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_grow_to_a_bound_and_differ() {
        let mut backoff = Backoff::default();
        let waits: Vec<_> = (0..100).map(|_| backoff.next(None)).collect();
        assert!((FIRST_WAIT / 2..=FIRST_WAIT).contains(&waits[0]));
        assert!(
            waits[7..]
                .iter()
                .all(|wait| (MAX_WAIT / 2..=MAX_WAIT).contains(wait))
        );
        assert_ne!(waits[98], waits[99]);
    }

    #[test]
    fn a_requested_wait_is_honoured_within_limits() {
        let wait = |requested| Backoff::default().next(Some(requested));
        assert!(wait(Duration::from_secs(90)) >= Duration::from_secs(90));
        assert!(wait(Duration::ZERO) >= FIRST_WAIT / 2);
        assert!(wait(Duration::MAX) <= MAX_REQUESTED_WAIT + FIRST_WAIT);
    }
}
