//! Counts of reported failed allocations, for the node and for each recent owner.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use crate::model::oom::{OomCounts, OwnerOoms, Verdict, VerdictCount};
use crate::model::pushed::Owner;

/// Long enough for a job that died at once to be scraped, alerted on and looked at.
const KEPT_FOR: Duration = Duration::from_secs(3600);
const MAX_OWNERS: usize = 256;

/// The failures of one accepted request.
pub(crate) struct AcceptedOoms {
    pub verdicts: Vec<Verdict>,
    pub suppressed_by_producer: u64,
    pub suppressed_by_agent: u64,
    pub time: DateTime<Utc>,
}

pub(crate) struct OomCounter {
    by_verdict: BTreeMap<Verdict, u64>,
    /// With the time of each owner's last request.
    owners: BTreeMap<Owner, (OwnerOoms, Instant)>,
}

impl Default for OomCounter {
    fn default() -> Self {
        Self {
            by_verdict: Verdict::OF_ALLOCATIONS.map(|verdict| (verdict, 0)).into(),
            owners: BTreeMap::new(),
        }
    }
}

impl OomCounter {
    pub fn add(&mut self, owner: &Owner, accepted: AcceptedOoms, now: Instant) {
        let mut counts = match self.owners.remove(owner) {
            Some((counts, _)) => counts,
            None => OwnerOoms {
                owner: Arc::new(owner.clone()),
                verdicts: Vec::new(),
                suppressed_by_producer: 0,
                suppressed_by_agent: 0,
            },
        };
        for verdict in accepted.verdicts {
            *self.by_verdict.entry(verdict.clone()).or_default() += 1;
            let last = accepted.time;
            match counts
                .verdicts
                .iter_mut()
                .find(|known| known.verdict == verdict)
            {
                Some(known) => {
                    *known = VerdictCount {
                        verdict,
                        count: known.count + 1,
                        last,
                    }
                }
                None => counts.verdicts.push(VerdictCount {
                    verdict,
                    count: 1,
                    last,
                }),
            }
        }
        counts.suppressed_by_agent += accepted.suppressed_by_agent;
        counts.suppressed_by_producer = counts
            .suppressed_by_producer
            .saturating_add(accepted.suppressed_by_producer);
        if !counts.verdicts.is_empty() {
            if self.owners.len() == MAX_OWNERS {
                self.evict();
            }
            self.owners.insert(owner.clone(), (counts, now));
        }
    }

    pub fn counts(&mut self, now: Instant) -> OomCounts {
        self.owners
            .retain(|_, (_, last_request)| now - *last_request < KEPT_FOR);
        OomCounts {
            by_verdict: self.by_verdict.clone().into_iter().collect(),
            owners: self
                .owners
                .values()
                .map(|(counts, _)| counts.clone())
                .collect(),
        }
    }

    /// Drops the oldest owner of the peer that has the most, so that no peer displaces the others.
    fn evict(&mut self) {
        let mut owners_by_peer = BTreeMap::new();
        for owner in self.owners.keys() {
            *owners_by_peer.entry(owner.peer).or_insert(0) += 1;
        }
        let evicted = (self.owners.iter()).min_by_key(|(owner, (_, last_request))| {
            (Reverse(owners_by_peer[&owner.peer]), *last_request)
        });
        if let Some(owner) = evicted.map(|(owner, _)| owner.clone()) {
            self.owners.remove(&owner);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::pushed::Peer;
    use crate::model::workload::Workload;

    #[test]
    fn an_owner_is_kept_for_an_hour_however_many_owners_another_peer_has() {
        let start = Instant::now();
        let mut counter = OomCounter::default();
        for pod in 0..=400 {
            let owner = Owner {
                peer: Peer::User(pod.min(1)),
                workload: Workload::in_pod("ml", &pod.to_string(), None),
            };
            let accepted = AcceptedOoms {
                verdicts: vec![Verdict::Full],
                suppressed_by_producer: 0,
                suppressed_by_agent: 0,
                time: Utc::now(),
            };
            counter.add(&owner, accepted, start + Duration::from_secs(pod.into()));
        }
        let owners = counter.counts(start + KEPT_FOR / 2).owners;
        assert_eq!(owners.len(), MAX_OWNERS);
        assert_eq!(owners[0].owner.peer, Peer::User(0));
        let counts = counter.counts(start + KEPT_FOR * 2);
        assert!(counts.owners.is_empty());
        assert_eq!(counts.by_verdict[0], (Verdict::Full, 401));
    }
}
