//! Each workload's total of OOM kills, which is kept after its cgroups are removed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use crate::model::workload::{KillCount, Workload};
use crate::source::files;

/// Long enough for a workload that is gone to be scraped, alerted on and inspected.
const RETENTION: Duration = Duration::from_secs(3600);
/// The kernel counts the processes of a group kill one by one. Increases that are this close
/// together are one kill.
const SAME_KILL_WINDOW: Duration = Duration::from_secs(1);
/// The limit on workloads whose cgroups are gone. The most recently killed ones are kept.
const MAX_ENDED: usize = 1024;

#[derive(Default)]
pub(super) struct KillTotals(BTreeMap<Workload, KillTotal>);

#[derive(Default)]
struct KillTotal {
    kills: KillCount,
    last_kill: Option<Instant>,
    has_had_gpu: bool,
    /// The time of the last update in which the workload had a GPU.
    seen_with_gpu: Option<Instant>,
    /// The workload's outermost cgroup. While that exists, the workload may restart or use a GPU
    /// again.
    folder: Option<PathBuf>,
}

impl KillTotal {
    fn was_killed_within(&self, age: Duration, now: Instant) -> bool {
        self.last_kill.is_some_and(|at| now - at < age)
    }
}

impl KillTotals {
    /// `when` is `None` for kills from before the agent started. Returns whether this is a new kill.
    pub fn add(
        &mut self,
        workload: &Workload,
        folder: PathBuf,
        kills: u64,
        when: Option<(Instant, DateTime<Utc>)>,
    ) -> bool {
        let total = self.0.entry(workload.clone()).or_default();
        total.folder = Some(folder);
        total.kills.count = total.kills.count.saturating_add(kills);
        let Some((now, time)) = when else {
            return false;
        };
        let is_new = !total.was_killed_within(SAME_KILL_WINDOW, now);
        total.last_kill = Some(now);
        total.kills.last = Some(time);
        is_new
    }

    /// Marks the workloads that have a GPU now, and forgets those that have ended.
    pub fn update<'a>(
        &mut self,
        with_gpus: impl Iterator<Item = (&'a Workload, Option<PathBuf>)>,
        now: Instant,
    ) {
        for (workload, folder) in with_gpus {
            // Mark the pod too, for a kill in a container that was removed before it could be read.
            for workload in [workload.clone(), workload.without_container()] {
                let total = self.0.entry(workload).or_default();
                total.has_had_gpu = true;
                total.seen_with_gpu = Some(now);
                total.folder = folder.clone().or(total.folder.take());
            }
        }
        let mut ended: Vec<(Workload, KillTotal)> = (self.0.extract_if(.., |_, total| {
            total.folder.take_if(|folder| files::is_gone(folder));
            total.folder.is_none() && total.seen_with_gpu != Some(now)
        }))
        .filter(|(_, total)| total.was_killed_within(RETENTION, now))
        .collect();
        ended.sort_by_key(|(_, total)| (total.has_had_gpu, total.last_kill));
        self.0.extend(ended.into_iter().rev().take(MAX_ENDED));
    }

    pub fn is_gpu_workload(&self, workload: &Workload) -> bool {
        self.0.get(workload).is_some_and(|total| total.has_had_gpu)
    }

    /// The GPU workloads whose count can be read now, or which had a kill recently.
    pub fn exported(
        &self,
        is_readable: impl Fn(&Workload) -> bool,
        now: Instant,
    ) -> Vec<(Workload, KillCount)> {
        (self.0.iter())
            .filter(|(workload, total)| {
                total.has_had_gpu
                    && (is_readable(workload) || total.was_killed_within(RETENTION, now))
            })
            .map(|(workload, total)| (workload.clone(), total.kills))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kill(totals: &mut KillTotals, workload: &Workload, now: Instant) -> bool {
        let gone = tempfile::tempdir().unwrap().path().to_owned();
        let is_new = totals.add(workload, gone, 1, Some((now, Utc::now())));
        totals.update([(workload, None)].into_iter(), now);
        is_new
    }

    fn exported_at(totals: &mut KillTotals, now: Instant) -> Vec<(Workload, u64)> {
        totals.update([].into_iter(), now);
        let exported = totals.exported(|_| false, now).into_iter();
        (exported.map(|(workload, kills)| (workload, kills.count))).collect()
    }

    #[test]
    fn a_total_stays_for_an_hour_after_the_last_kill() {
        let (mut totals, start) = (KillTotals::default(), Instant::now());
        let pod = Workload::in_pod("ml", "train", Some("main"));
        assert!(kill(&mut totals, &pod, start));
        assert!(!kill(&mut totals, &pod, start + SAME_KILL_WINDOW / 2));
        assert!(!kill(&mut totals, &pod, start + SAME_KILL_WINDOW * 5 / 4));
        assert!(kill(&mut totals, &pod, start + RETENTION / 2));
        assert_eq!(exported_at(&mut totals, start + RETENTION), [(pod, 4)]);
        assert_eq!(exported_at(&mut totals, start + RETENTION * 2), []);
        assert!(totals.0.is_empty());
    }

    #[test]
    fn of_very_many_ended_workloads_the_latest_stay() {
        let (mut totals, start) = (KillTotals::default(), Instant::now());
        let pod = |number: usize| Workload::in_pod("ml", &format!("{number:04}"), None);
        for number in 0..MAX_ENDED + 5 {
            let now = start + Duration::from_millis(number as u64);
            kill(&mut totals, &pod(number), now);
        }
        let exported = exported_at(&mut totals, start + RETENTION / 2);
        assert_eq!((exported.len(), &exported[0].0), (MAX_ENDED, &pod(5)));
    }
}
