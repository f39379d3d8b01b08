//! Rate limits on the events for failed allocations.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::model::pushed::{Origin, QuotaKey};
use crate::model::workload::Workload;

const MAX_SENDERS: usize = 256;
const MAX_SOURCES_PER_SENDER: usize = 64;

#[derive(Default)]
pub(crate) struct OomRateLimiter {
    senders: BTreeMap<QuotaKey, SenderLimit>,
}

/// A sender chooses its sources' names, so its sources also have a limit together.
struct SenderLimit {
    tokens: TokenBucket<64, 1>,
    /// Over TCP, one sender can state several workloads.
    sources: BTreeMap<(Workload, String), SourceLimit>,
}

struct SourceLimit {
    tokens: TokenBucket<5, 10>,
    /// Failures that no event has reported yet.
    unreported: u64,
}

pub(crate) struct Grant {
    pub events: usize,
    /// The source's failures that no event has reported yet. The caller now has to report them, or
    /// hand them back.
    pub unreported: u64,
}

impl OomRateLimiter {
    /// Takes tokens for as many of the `wanted` events as the limits allow.
    pub fn grant(&mut self, origin: &Origin, wanted: usize, now: Instant) -> Grant {
        let sender_key = origin.owner.quota_key();
        evict_for(&sender_key, &mut self.senders, MAX_SENDERS, |sender| {
            sender.tokens.full_at
        });
        let sender = self.senders.entry(sender_key).or_insert(SenderLimit {
            tokens: TokenBucket { full_at: now },
            sources: BTreeMap::new(),
        });
        let key = source_key(origin);
        evict_for(
            &key,
            &mut sender.sources,
            MAX_SOURCES_PER_SENDER,
            |source| source.tokens.full_at,
        );
        let source = sender.sources.entry(key).or_insert(SourceLimit {
            tokens: TokenBucket { full_at: now },
            unreported: 0,
        });
        let events = wanted
            .min(source.tokens.left(now))
            .min(sender.tokens.left(now));
        source.tokens.take(events, now);
        sender.tokens.take(events, now);
        Grant {
            events,
            unreported: std::mem::take(&mut source.unreported),
        }
    }

    /// Returns unused tokens, and leaves failures for the source's next event to report.
    pub fn refund(&mut self, origin: &Origin, unused: Grant) {
        if let Some(sender) = self.senders.get_mut(&origin.owner.quota_key()) {
            sender.tokens.put_back(unused.events);
            if let Some(source) = sender.sources.get_mut(&source_key(origin)) {
                source.tokens.put_back(unused.events);
                source.unreported += unused.unreported;
            }
        }
    }
}

fn source_key(origin: &Origin) -> (Workload, String) {
    (origin.owner.workload.clone(), origin.source.clone())
}

/// If `key` is new and the map is full, removes the entry whose bucket refills first.
fn evict_for<K: Ord + Clone, V>(
    key: &K,
    map: &mut BTreeMap<K, V>,
    limit: usize,
    full_at: fn(&V) -> Instant,
) {
    if map.len() >= limit && !map.contains_key(key) {
        let evicted = map.iter().min_by_key(|(_, entry)| full_at(entry));
        if let Some(key) = evicted.map(|(key, _)| key.clone()) {
            map.remove(&key);
        }
    }
}

/// Holds up to `BURST` tokens, and gains one every `SECONDS`.
struct TokenBucket<const BURST: usize, const SECONDS: u64> {
    full_at: Instant,
}

impl<const BURST: usize, const SECONDS: u64> TokenBucket<BURST, SECONDS> {
    const INTERVAL: Duration = Duration::from_secs(SECONDS);

    fn left(&self, now: Instant) -> usize {
        let missing = (self.full_at - now)
            .as_nanos()
            .div_ceil(Self::INTERVAL.as_nanos());
        BURST.saturating_sub(missing as usize)
    }

    fn take(&mut self, tokens: usize, now: Instant) {
        self.full_at = self.full_at.max(now) + Self::INTERVAL * tokens as u32;
    }

    fn put_back(&mut self, tokens: usize) {
        let earlier = self.full_at.checked_sub(Self::INTERVAL * tokens as u32);
        self.full_at = earlier.unwrap_or(self.full_at);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::pushed::{Owner, Peer};

    const USER: Peer = Peer::User(1);

    fn origin(peer: Peer, pod: usize, source: usize) -> Origin {
        let workload = Workload::in_pod("ml", &pod.to_string(), None);
        Origin {
            owner: Owner { peer, workload },
            source: source.to_string(),
            gpu: None,
            pid: None,
        }
    }

    #[test]
    fn a_burst_is_followed_by_one_event_an_interval_that_reports_the_rest() {
        let (mut limiter, start, job) = (
            OomRateLimiter::default(),
            Instant::now(),
            origin(USER, 0, 0),
        );
        assert_eq!(limiter.grant(&job, 20, start).events, 5);
        limiter.refund(
            &job,
            Grant {
                events: 0,
                unreported: 15,
            },
        );
        let later = limiter.grant(&job, 9, start + Duration::from_secs(10));
        assert_eq!((later.events, later.unreported), (1, 15));
    }

    #[test]
    fn new_source_names_and_stated_pods_get_no_more_events_or_memory() {
        let (mut limiter, now) = (OomRateLimiter::default(), Instant::now());
        let address = Peer::Address([127, 0, 0, 1].into());
        for sender in [
            |n, _| origin(USER, 0, n),
            |n, address| origin(address, n, 0),
        ] {
            let grants = (0..500).map(|n| limiter.grant(&sender(n, address), 1, now).events);
            assert_eq!(grants.sum::<usize>(), 64);
        }
        let sources: Vec<_> = limiter
            .senders
            .values()
            .map(|sender| sender.sources.len())
            .collect();
        assert_eq!(sources, [MAX_SOURCES_PER_SENDER; 2]);
        assert_eq!(limiter.grant(&origin(USER, 1, 0), 1, now).events, 1);
    }

    #[test]
    fn a_refused_request_costs_nothing() {
        let (mut limiter, now, job) = (
            OomRateLimiter::default(),
            Instant::now(),
            origin(USER, 0, 0),
        );
        let grant = limiter.grant(&job, 5, now);
        limiter.refund(&job, grant);
        assert_eq!(limiter.grant(&job, 9, now).events, 5);
    }
}
