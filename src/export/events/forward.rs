//! Sends the spool's events to the receiver: in order, one request at a time, with no retry limit.

use std::time::Duration;

use tokio::time::sleep;

use super::spool::{SpoolEntry, SpoolReader};
use crate::export::otlp::{Backoff, FailureReason, LogSender, StopSignal};

/// A short wait, so that a burst of events goes into one request.
const BATCH_DELAY: Duration = Duration::from_millis(50);

/// After the stop signal, continues until the spool is empty or a request fails.
pub(super) async fn run(mut reader: SpoolReader, sender: &LogSender, mut stop: StopSignal) {
    let mut is_stopping = false;
    while let Some(entries) = read_with_retries(&mut reader, &mut stop).await {
        if entries.is_empty() {
            if is_stopping {
                return;
            }
            is_stopping = stop
                .unless_requested(reader.wait_for_more())
                .await
                .is_none();
        } else if deliver(&entries, &reader, sender, &mut stop)
            .await
            .is_none()
        {
            return;
        }
        if entries.is_empty() || reader.is_nearly_drained() {
            stop.unless_requested(sleep(BATCH_DELAY)).await;
        }
    }
}

/// `None` if the stop signal comes while the spool is unreadable.
async fn read_with_retries(
    reader: &mut SpoolReader,
    stop: &mut StopSignal,
) -> Option<Vec<SpoolEntry>> {
    let mut backoff = Backoff::default();
    let mut result = reader.next_entries();
    if let Err(error) = &result {
        log::warn!("cannot read the spool, and will try again: {error}");
    }
    while result.is_err() {
        stop.unless_requested(sleep(backoff.next(None))).await?;
        result = reader.next_entries();
    }
    result.ok()
}

/// Sends until each entry is accepted or rejected. `None` if the stop signal comes in an outage.
async fn deliver(
    entries: &[SpoolEntry],
    reader: &SpoolReader,
    sender: &LogSender,
    stop: &mut StopSignal,
) -> Option<()> {
    let mut backoff = Backoff::default();
    let mut requests = vec![entries];
    while let Some(request) = requests.pop() {
        match sender.send(request.iter().map(|entry| &entry.record)).await {
            Ok(accepted) => reader.acknowledge(request, accepted.rejected),
            Err(failure) if failure.reason.is_about_the_request() => {
                match split(request, failure.reason) {
                    Some((first, second)) => requests.extend([second, first]),
                    None => reader.acknowledge(request, request.len() as u64),
                }
            }
            Err(outage) => {
                stop.unless_requested(sleep(backoff.next(outage.retry_after)))
                    .await?;
                requests.push(request);
            }
        }
    }
    Some(())
}

/// Halves a refused request, so that one producer's bad content does not drop another's events.
/// A batch is split only if the request was refused for its size.
fn split(request: &[SpoolEntry], reason: FailureReason) -> Option<(&[SpoolEntry], &[SpoolEntry])> {
    (1..request.len())
        .filter(|&at| {
            reason == FailureReason::TooLarge || request[at - 1].batch != request[at].batch
        })
        .min_by_key(|at| at.abs_diff(request.len() / 2))
        .map(|at| request.split_at(at))
}
