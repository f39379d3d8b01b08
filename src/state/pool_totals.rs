//! The counters of each group of pools. They add up the members' increases, so a total does not
//! fall when a rank ends or starts again.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::client::records::pool::PoolStats;
use crate::model::pool_group::{PoolCounters, PoolGroup};

/// How long a member is remembered after its record has expired. One that was only suspended is
/// then not counted twice, and a job that restarts continues its totals.
const KEPT_FOR: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(super) struct PoolTotals {
    kept_for: Duration,
    max_members: usize,
    groups: BTreeMap<PoolGroup, Group>,
}

#[derive(Debug, Default)]
struct Group {
    totals: PoolCounters,
    /// By source: its latest counters, and when they arrived.
    members: BTreeMap<String, (PoolCounters, Duration)>,
}

impl PoolTotals {
    pub fn new(ttl: Duration, max_live: usize) -> Self {
        Self {
            kept_for: ttl + KEPT_FOR,
            max_members: 2 * max_live,
            groups: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, group: PoolGroup, source: &str, mut pool: PoolStats, now: Duration) {
        let Group { totals, members } = self.groups.entry(group).or_default();
        let (latest, arrived) = members.entry(source.to_owned()).or_default();
        *arrived = now;
        let counters = totals.0.iter_mut().zip(&mut latest.0);
        for ((total, latest), reported) in counters.zip(PoolCounters::fields(&mut pool)) {
            if let Some(count) = *reported {
                // A count that fell has started again from 0.
                *total = total.saturating_add(count.checked_sub(*latest).unwrap_or(count));
                *latest = count;
            }
        }
    }

    /// Forgets the members that are too old or too many, and the groups that then have none.
    pub fn expire(&mut self, now: Duration) {
        let members = self.groups.values().flat_map(|it| it.members.values());
        let mut ages: Vec<_> = members.map(|(_, at)| now.saturating_sub(*at)).collect();
        let mut too_old = self.kept_for;
        if ages.len() > self.max_members {
            too_old = too_old.min(*ages.select_nth_unstable(self.max_members).1);
        }
        self.groups.retain(|_, group| {
            (group.members).retain(|_, (_, at)| now.saturating_sub(*at) < too_old);
            !group.members.is_empty()
        });
    }

    pub fn totals(&self) -> Vec<(PoolGroup, PoolCounters)> {
        let groups = self.groups.iter();
        groups.map(|(key, it)| (key.clone(), it.totals)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::pushed::{Owner, Peer};

    fn add(totals: &mut PoolTotals, source: &str, minute: u64) -> u64 {
        let owner = Arc::new(Owner {
            peer: Peer::User(0),
            workload: Default::default(),
        });
        let pool = PoolStats {
            allocations_total: Some(1),
            ..PoolStats::default()
        };
        let now = Duration::from_secs(60 * minute);
        totals.expire(now);
        totals.add(PoolGroup::of(&owner, source, "0", None), source, pool, now);
        totals.totals()[0].1.0[0]
    }

    #[test]
    fn a_group_is_forgotten_an_hour_after_its_last_record_has_expired() {
        let mut totals = PoolTotals::new(Duration::from_secs(60), 8);
        let pushes = [("rank0", 0), ("rank1", 60), ("rank2", 121)];
        let seen = pushes.map(|(source, minute)| add(&mut totals, source, minute));
        assert_eq!(seen, [1, 2, 1]);
    }

    #[test]
    fn past_the_limit_the_oldest_members_go_and_the_total_stays() {
        let mut totals = PoolTotals::new(Duration::from_secs(60), 2);
        for rank in 0..20 {
            assert_eq!(add(&mut totals, &format!("rank{rank}"), rank), rank + 1);
        }
        assert_eq!(add(&mut totals, "rank16", 20), 20);
        assert_eq!(totals.groups.values().next().unwrap().members.len(), 4);
    }
}
