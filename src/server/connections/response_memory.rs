//! Limits the memory of responses that are still being sent.
//!
//! Clients that read nothing could each keep a different scrape in memory. A cap on concurrent
//! scrapes would let those clients lock out Prometheus, so the oldest responses are closed instead.

use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use tokio::sync::Notify;

use crate::sync::Lock;

/// Bodies up to this size are not tracked. The connection limit bounds their memory.
const SMALL_BODY_BYTES: usize = 32 << 10;
/// This many different bodies are allowed whatever their size.
const MIN_BODIES: usize = 2;
const MAX_BYTES: usize = 32 << 20;

/// The responses in flight, oldest first.
#[derive(Default)]
pub(super) struct ResponseMemory(Mutex<Vec<Weak<InFlight>>>);

struct InFlight {
    body: Bytes,
    close_connection: Arc<Notify>,
}

struct TrackedBody(Arc<InFlight>);

impl AsRef<[u8]> for TrackedBody {
    fn as_ref(&self) -> &[u8] {
        &self.0.body
    }
}

impl ResponseMemory {
    /// Counts `body` toward the limit until the returned copy is dropped.
    pub fn track(&self, body: Bytes, close_connection: &Arc<Notify>) -> Bytes {
        if body.len() <= SMALL_BODY_BYTES {
            return body;
        }
        let close_connection = close_connection.clone();
        let response = Arc::new(InFlight {
            body,
            close_connection,
        });
        self.0.locked().push(Arc::downgrade(&response));
        Bytes::from_owner(TrackedBody(response))
    }

    /// Closes the connections beyond the limit, and waits until they have freed their bodies.
    pub async fn enforce_limit(&self) {
        while self.close_oldest() {
            tokio::task::yield_now().await;
        }
    }

    /// Returns whether any response was beyond the limit.
    pub fn close_oldest(&self) -> bool {
        let mut responses = self.0.locked();
        responses.retain(|response| response.strong_count() > 0);
        // Responses from one frame share one body, which counts once.
        let mut kept = Vec::new();
        let mut bytes = 0;
        let mut any_closed = false;
        for response in responses.iter().rev().filter_map(Weak::upgrade) {
            if kept.contains(&response.body.as_ptr()) {
                continue;
            }
            bytes += response.body.len();
            if kept.len() < MIN_BODIES || bytes <= MAX_BYTES {
                kept.push(response.body.as_ptr());
            } else {
                response.close_connection.notify_one();
                any_closed = true;
            }
        }
        any_closed
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::*;

    fn is_ready(future: impl Future) -> bool {
        let mut context = Context::from_waker(Waker::noop());
        pin!(future).poll(&mut context).is_ready()
    }

    /// The clients whose connections are closed, if none of them reads.
    fn closed(bodies: &[&Bytes]) -> Vec<usize> {
        let memory = ResponseMemory::default();
        let mut clients = Vec::new();
        for &body in bodies {
            let close = Arc::default();
            clients.push((memory.track(body.clone(), &close), close));
        }
        let is_within_limit = is_ready(memory.enforce_limit());
        let closed = (0..bodies.len()).filter(|&index| is_ready(clients[index].1.notified()));
        let closed: Vec<_> = closed.collect();
        assert_eq!(is_within_limit, closed.is_empty());
        drop(clients);
        assert!(is_ready(memory.enforce_limit()));
        closed
    }

    #[test]
    fn the_oldest_responses_beyond_the_limit_are_closed_and_a_shared_body_counts_once() {
        let [a, b, c, d, huge, vast] =
            &[10, 10, 10, 10, 40, 40].map(|mebibytes| Bytes::from(vec![0; mebibytes << 20]));
        assert!(closed(&[a, a, b, a, b, c, c]).is_empty());
        assert_eq!(closed(&[a, a, b, c, d]), [0, 1]);
        assert_eq!(closed(&[a, huge, vast, vast]), [0]);
    }
}
