//! Which other process took memory shortly before a failure, from the GPU's history.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};

use crate::model::history::{GpuHistory, HistorySample, LARGEST_KEPT};
use crate::model::oom::ProcessMemory;
use crate::model::workload::ProcessInfo;

/// How far before a failure the history is read.
pub(crate) const WINDOW: Duration = Duration::from_secs(600);
/// At the default interval, a sample's list of processes is up to this old.
const LIST_DELAY: TimeDelta = TimeDelta::seconds(2);

/// `bytes` is a lower bound if the process was not among the largest before.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RecentGrowth {
    pub process: ProcessInfo,
    pub bytes: u64,
    pub seconds: f64,
}

/// The neighbour that has grown most before the failure at `time`, if by more than `scrap` bytes.
pub(super) fn growth<'a>(
    neighbours: impl Iterator<Item = &'a ProcessMemory>,
    scrap: u64,
    history: &GpuHistory,
    time: DateTime<Utc>,
) -> Option<RecentGrowth> {
    let growth_of = |neighbour: &ProcessMemory| {
        let (now, pid) = (neighbour.bytes?, neighbour.process.pid);
        // The record may come late, and what was taken after the failure is no cause of it.
        let after = history
            .samples
            .iter()
            .find(|it| it.time >= time + LIST_DELAY);
        let now = after
            .map_or(Some(now), |it| held_at_most(pid, it, history))?
            .min(now);
        let before = history.samples.iter().filter_map(|sample| {
            let age = (time - sample.time)
                .to_std()
                .ok()
                .filter(|&age| age <= WINDOW)?;
            Some((age, now.checked_sub(held_at_most(pid, sample, history)?)?))
        });
        // The latest moment from which nearly all of the growth has happened.
        let most = before.clone().map(|(_, taken)| taken).max()?;
        let (age, bytes) = before.rev().find(|&(_, taken)| taken >= most - most / 50)?;
        (bytes > scrap).then(|| RecentGrowth {
            process: neighbour.process.clone(),
            bytes,
            seconds: age.as_secs_f64(),
        })
    };
    (neighbours.filter_map(growth_of)).max_by_key(|growth| growth.bytes)
}

fn held_at_most(pid: u32, sample: &HistorySample, history: &GpuHistory) -> Option<u64> {
    let largest = sample.largest.as_ref()?;
    // It may be an entry that has lost its name, or be too small for a list that is full.
    let could_be = |place: Option<usize>| place.is_none_or(|it| history.processes[it].pid == pid);
    let listed = largest.iter().find(|listed| could_be(listed.process));
    Some(
        listed
            .or(largest.get(LARGEST_KEPT - 1))
            .map_or(0, |it| it.memory),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::history::HistoryProcess;

    /// A sample's age, and its pids with their memory.
    type Sample<'a> = (i64, Option<&'a [(u32, u64)]>);

    /// Pid 7 holds 50 at the failure.
    fn taken(samples: &[Sample]) -> Option<(u64, f64)> {
        let process = |pid| ProcessInfo {
            pid,
            ..ProcessInfo::default()
        };
        let listed = |&(pid, memory): &(u32, u64)| HistoryProcess {
            process: (pid > 0).then_some(pid as usize),
            memory,
        };
        let sample = |&(age, largest): &Sample| HistorySample {
            time: DateTime::from_timestamp(-age, 0).unwrap(),
            largest: largest.map(|largest| largest.iter().map(listed).collect()),
            ..HistorySample::default()
        };
        let history = GpuHistory {
            id: "GPU-1".into(),
            samples: samples.iter().map(sample).collect(),
            processes: (0..8).map(process).collect(),
        };
        let neighbour = ProcessMemory {
            process: process(7),
            bytes: Some(50),
        };
        let found = growth([neighbour].iter(), 2, &history, DateTime::UNIX_EPOCH)?;
        Some((found.bytes, found.seconds))
    }

    #[test]
    fn growth_counts_from_the_last_moment_before_it() {
        let (small, large) = (Some(&[(7, 10)][..]), Some(&[(7, 50)][..]));
        assert_eq!(
            taken(&[(90, small), (20, small), (5, large)]),
            Some((40, 20.0))
        );
        assert_eq!(
            taken(&[(30, Some(&[(1, 9)])), (5, large)]),
            Some((50, 30.0))
        );
    }

    #[test]
    fn what_the_history_does_not_show_is_not_growth() {
        let crowded = [(1, 70), (2, 60), (3, 55), (4, 50)];
        for before in [
            (30, None),
            (601, Some(&[][..])),
            (-1, Some(&[])),
            (30, Some(&crowded)),
            (30, Some(&[(0, 50)])),
            (30, Some(&[(7, 49)])),
        ] {
            assert_eq!(taken(&[before]), None, "{before:?}");
        }
        let (small, large) = (Some(&[(7, 10)][..]), Some(&[(7, 50)][..]));
        assert_eq!(taken(&[(1, small), (-2, small), (-5, large)]), None);
    }
}
