//! Attributes each increase in the nested OOM kill counts to one cgroup.
//!
//! A cgroup's count includes its descendants' kills, even after those cgroups are removed. So if a
//! pod's count increases by more than its containers' counts, the rest happened in a container that
//! is gone.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::model::workload::Workload;
use crate::source::files;
use crate::source::workload::cgroup_files::{Hierarchy, OomEvents, V1KillCounts};
use crate::source::workload::cgroup_tree;

/// A cgroup that was last seen longer ago than this may have gone long before the kill.
const RECENT: Duration = Duration::from_secs(10);

pub(super) struct NewKills {
    pub cgroup: PathBuf,
    pub kills: u64,
    pub at_limit: bool,
    pub with_group: bool,
    pub limit: Option<u64>,
}

/// Keyed by path from the hierarchy's root, so a cgroup comes right before its descendants.
#[derive(Default)]
pub(super) struct KillCounters(BTreeMap<PathBuf, CgroupCounter>);

struct CgroupCounter {
    /// A requeued job, or a restarted Docker container, gets a new cgroup at its old path.
    inode: u64,
    seen: Instant,
    /// `None` while the counts cannot be read.
    counts: Option<OomEvents>,
    /// The counts at the cgroup's previous kill.
    earlier: OomEvents,
    /// How many kills have already been returned, for this cgroup or its descendants.
    accounted: u64,
    /// The counts could not be read when the agent started, so the first that can are not news.
    lacks_baseline: bool,
    /// When the count of reached limits was last seen to rise.
    limit_reached: Option<Instant>,
    v1_kills: V1KillCounts,
}

impl KillCounters {
    /// Reads the workloads' cgroups at and below `top`, which must not be inside a workload's
    /// cgroup. `is_baseline` marks the agent's first read.
    pub fn read(
        &mut self,
        hierarchy: &Hierarchy,
        top: &Path,
        name: impl Fn(&Path) -> Workload,
        is_baseline: bool,
        now: Instant,
    ) -> Vec<NewKills> {
        // Read parents first, so that a kill during the read is never seen in the parent alone.
        let present: Vec<PathBuf> = cgroup_tree::workload_cgroups(&hierarchy.memory, top)
            .map(|(path, _)| path)
            .filter(|path| self.update(hierarchy, path, is_baseline, now))
            .collect();
        let is_gone = |path: &PathBuf, cgroup: &mut CgroupCounter| {
            cgroup.seen != now
                && path.starts_with(top)
                && files::is_gone(&hierarchy.memory.join(path))
        };
        let just_gone: Vec<PathBuf> = (self.0.extract_if(.., is_gone))
            .filter_map(|(path, cgroup)| (now - cgroup.seen < RECENT).then_some(path))
            .collect();

        let mut found = Vec::new();
        for path in present.iter().rev() {
            let Some(mut new_kills) = self.take_new_kills(hierarchy, path, now) else {
                continue;
            };
            let workload = name(path);
            let mut is_container = workload.container.is_some() || workload.container_id.is_some();
            // If exactly one container has just gone, the kills were in that container. A pod's
            // sandbox has no container name, and does not count.
            let mut candidates = (just_gone.iter())
                .filter(|gone| gone.starts_with(path) && name(gone).container.is_some());
            if !is_container
                && let Some(container) = candidates.next()
                && candidates.next().is_none()
            {
                new_kills.cgroup = container.clone();
                new_kills.limit = None;
                is_container = true;
            }
            // A group kill that is counted in a pod or a Slurm job killed only one container or
            // step. `memory.oom.group` is checked too, because the kernel counts a group kill only
            // after its first victim.
            new_kills.with_group =
                (new_kills.with_group && is_container) || hierarchy.kills_as_group(path);
            found.push(new_kills);
        }
        found
    }

    /// Forgets the cgroups that were not read recently, unless they still exist and may have had kills.
    pub fn prune(&mut self, root: &Path, now: Instant) {
        self.0.retain(|path, cgroup| {
            now - cgroup.seen < RECENT
                || ((cgroup.accounted > 0 || cgroup.lacks_baseline)
                    && !files::is_gone(&root.join(path)))
        });
    }

    pub fn is_readable(&self, path: &Path) -> bool {
        (self.0.get(path)).is_some_and(|cgroup| cgroup.counts.is_some())
    }

    /// Reads one cgroup's counts. False if the cgroup has gone since it was listed.
    fn update(
        &mut self,
        hierarchy: &Hierarchy,
        path: &Path,
        is_baseline: bool,
        now: Instant,
    ) -> bool {
        let Some(inode) = cgroup_tree::inode(&hierarchy.memory.join(path)) else {
            return false;
        };
        let known = self.0.remove(path).filter(|known| known.inode == inode);
        let mut cgroup = known.unwrap_or_else(|| CgroupCounter {
            inode,
            seen: now,
            counts: None,
            earlier: OomEvents::default(),
            accounted: 0,
            lacks_baseline: false,
            limit_reached: None,
            v1_kills: V1KillCounts::default(),
        });
        cgroup.seen = now;
        let counts = hierarchy.oom_events(path, &mut cgroup.v1_kills);
        match counts {
            None => cgroup.lacks_baseline |= is_baseline,
            Some(counts) if cgroup.lacks_baseline => {
                cgroup.lacks_baseline = false;
                cgroup.earlier = counts;
                cgroup.accounted = cgroup.accounted.max(counts.kills);
            }
            Some(counts) => {
                let before = cgroup.counts.unwrap_or(cgroup.earlier).limits_reached;
                if !is_baseline && has_increased(counts.limits_reached, before) {
                    cgroup.limit_reached = Some(now);
                }
            }
        }
        cgroup.counts = counts;
        self.0.insert(path.to_owned(), cgroup);
        true
    }

    /// The new kills that are not attributed to a descendant. Call this for the descendants first.
    fn take_new_kills(
        &mut self,
        hierarchy: &Hierarchy,
        path: &Path,
        now: Instant,
    ) -> Option<NewKills> {
        let cgroup = self.0.get_mut(path)?;
        let counts = cgroup.counts?;
        let earlier = cgroup.earlier;
        if counts.kills != earlier.kills {
            cgroup.earlier = counts;
        }
        let kills = (counts.kills.checked_sub(cgroup.accounted)).filter(|&kills| kills > 0)?;
        // A limit that was reached long ago, or that led to an earlier kill, did not cause this one.
        let is_recent = |reached: Option<Instant>| reached.is_some_and(|at| now - at < RECENT);
        let mut at_limit = is_recent(cgroup.limit_reached)
            && has_increased(counts.limits_reached, earlier.limits_reached);
        for above in path.ancestors() {
            if let Some(cgroup) = self.0.get_mut(above) {
                cgroup.accounted = cgroup.accounted.saturating_add(kills);
                // A pod of one container has the same limit, and often reaches it first.
                let limits_reached = cgroup.counts.and_then(|counts| counts.limits_reached);
                at_limit |= is_recent(cgroup.limit_reached)
                    && has_increased(limits_reached, cgroup.earlier.limits_reached);
            }
        }
        Some(NewKills {
            cgroup: path.to_owned(),
            kills,
            at_limit,
            with_group: has_increased(counts.group_kills, earlier.group_kills),
            limit: hierarchy.limit(path),
        })
    }
}

fn has_increased(now: Option<u64>, before: Option<u64>) -> bool {
    now > before.or(Some(0))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Reads one job's cgroup at each time, and returns whether each kill is put down to a limit.
    fn kills_at_limit(reads: &[(u64, &str)]) -> Vec<bool> {
        let root = tempfile::tempdir().unwrap();
        let job = root.path().join("slurmstepd.scope/job_1");
        fs::create_dir_all(&job).unwrap();
        let (hierarchy, start) = (Hierarchy::at(root.path()), Instant::now());
        let (mut counters, mut kills) = (KillCounters::default(), Vec::new());
        for &(seconds, events) in reads {
            fs::write(job.join("memory.events"), events).unwrap();
            let now = start + Duration::from_secs(seconds);
            counters.prune(root.path(), now);
            let name = |_: &Path| Workload::default();
            kills.extend(counters.read(&hierarchy, Path::new(""), name, seconds == 0, now));
        }
        kills.iter().map(|kill| kill.at_limit).collect()
    }

    #[test]
    fn only_a_limit_that_was_just_reached_is_a_kills_cause() {
        let (none, reached, killed) = (
            "oom 0\noom_kill 0",
            "oom 1\noom_kill 0",
            "oom 1\noom_kill 1",
        );
        assert_eq!(
            kills_at_limit(&[(0, none), (4, reached), (8, killed)]),
            [true]
        );
        assert_eq!(kills_at_limit(&[(0, reached), (4, killed)]), [false]);
        let long_after = [(0, none), (4, reached), (12, reached), (16, killed)];
        assert_eq!(kills_at_limit(&long_after), [false]);
    }

    #[test]
    fn kills_in_a_count_that_was_unreadable_at_the_start_are_not_new() {
        let reads = [
            (0, ""),
            (60, "oom 1\noom_kill 3"),
            (64, "oom 1\noom_kill 4"),
        ];
        assert_eq!(kills_at_limit(&reads), [false]);
    }

    #[test]
    fn only_cgroups_that_had_kills_and_are_still_there_are_remembered() {
        let root = tempfile::tempdir().unwrap();
        let job = |number: u32| root.path().join(format!("slurmstepd.scope/job_{number}"));
        for (number, kills) in [(1, 0), (2, 4), (3, 5)] {
            fs::create_dir_all(job(number)).unwrap();
            fs::write(
                job(number).join("memory.events"),
                format!("oom_kill {kills}"),
            )
            .unwrap();
        }
        let (hierarchy, start) = (Hierarchy::at(root.path()), Instant::now());
        let read = |counters: &mut KillCounters, now| {
            (counters.read(
                &hierarchy,
                Path::new(""),
                |_| Workload::default(),
                false,
                now,
            ))
            .len()
        };
        let mut counters = KillCounters::default();
        assert_eq!(read(&mut counters, start), 2);

        fs::remove_dir_all(job(3)).unwrap();
        counters.prune(root.path(), start + RECENT);
        assert_eq!(
            Vec::from_iter(counters.0.keys()),
            [Path::new("slurmstepd.scope/job_2")]
        );
        assert_eq!(read(&mut counters, start + RECENT), 0);
    }
}
