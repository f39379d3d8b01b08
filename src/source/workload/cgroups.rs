//! Reads the cgroups of the workloads that hold or use a GPU.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cgroup_files::{self, Hierarchy};
use super::cgroup_tree;
use super::kills::KillWatcher;
use super::processes::Processes;
use crate::model::skipped_readings::SkippedReadings;
use crate::model::status::SourceProblem;
use crate::model::workload::{Workload, Workloads};
use crate::source::interface::SourceContext;

/// A workload is followed for a while after it leaves the GPU, so that its series have no gap
/// between one process and the next.
const KEEP_AFTER_GPU_USE: Duration = Duration::from_secs(6);
const SEARCH_INTERVAL: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const REMEDY: &str = "mount the host's /sys/fs/cgroup under --path.sysfs, as the chart's features.workloadMemory does";

pub(super) struct CgroupReader {
    mount: PathBuf,
    processes: Arc<Processes>,
    /// When each workload was last seen with a GPU.
    wanted: BTreeMap<Workload, Instant>,
    /// Those that had to have a cgroup at the last read.
    expected: BTreeSet<Workload>,
    followed: cgroup_tree::CgroupIndex,
    kills: Arc<KillWatcher>,
    next_search: Instant,
    retry: Duration,
    skipped: SkippedReadings,
}

impl CgroupReader {
    pub fn new(context: &SourceContext, kills: Arc<KillWatcher>) -> Self {
        Self {
            mount: cgroup_files::mount(&context.config),
            processes: context.processes.clone(),
            wanted: BTreeMap::new(),
            expected: BTreeSet::new(),
            followed: BTreeMap::new(),
            kills,
            next_search: Instant::now(),
            retry: FIRST_RETRY,
            skipped: context.config.skipped.clone(),
        }
    }

    /// Returns these workloads' host memory and OOM kills. The caller adds the allocations.
    ///
    /// The Slurm jobs that hold GPUs come apart from the others, since a job may have no cgroup until
    /// it runs a step.
    pub fn read(
        &mut self,
        mut with_gpus: BTreeSet<Workload>,
        slurm_jobs: impl Iterator<Item = Workload>,
    ) -> Result<Workloads, SourceProblem> {
        let hierarchy = Hierarchy::at(&self.mount);
        self.check_mount(&hierarchy)?;
        with_gpus.remove(&Workload::default());
        if (with_gpus.difference(&self.expected)).any(|it| !self.followed.contains_key(it)) {
            self.search_soon();
        }
        self.expected = with_gpus.clone();
        with_gpus.extend(slurm_jobs);
        self.update_wanted(with_gpus);
        if self.wanted.is_empty() {
            self.followed.clear();
        } else if Instant::now() >= self.next_search {
            self.search(&hierarchy);
        }

        // Read the kills first: a kill that ended a container still counts in its pod's cgroup.
        let oom_kills = self.kills.follow(self.wanted.keys(), &self.followed);
        let followed_before = self.followed.len();
        let mut uses = Vec::new();
        self.followed.retain(|workload, path| {
            let Some(host_use) = hierarchy.read(path, &self.skipped) else {
                return false;
            };
            uses.push((workload.clone(), host_use));
            true
        });
        if self.followed.len() < followed_before {
            self.search_soon();
        }
        Ok(Workloads {
            host_use: uses.into(),
            oom_kills: oom_kills.into(),
            ..Workloads::default()
        })
    }

    /// Reports that no workload's cgroup was found, as when only part of the tree is mounted.
    pub fn check_found_any(&self) -> Option<SourceProblem> {
        (self.followed.is_empty() && !self.expected.is_empty()).then(|| {
            let mount = self.mount.display();
            SourceProblem::failed(format!("no GPU workload's cgroup is under {mount}"))
                .remedy(REMEDY)
        })
    }

    fn check_mount(&self, hierarchy: &Hierarchy) -> Result<(), SourceProblem> {
        let mount = self.mount.display();
        fs::read_dir(&self.mount).map_err(|error| {
            let reason = format!("cannot read {mount}: {error}");
            match error.kind() {
                ErrorKind::NotFound => SourceProblem::absent(reason),
                _ => SourceProblem::failed(reason),
            }
            .remedy(REMEDY)
        })?;
        if hierarchy.is_single_cgroup() {
            let reason = format!(
                "no GPU workload's cgroup can be under {mount}, which shows only the agent's own container"
            );
            return Err(SourceProblem::absent(reason).remedy(REMEDY));
        }
        Ok(())
    }

    fn update_wanted(&mut self, with_gpus: BTreeSet<Workload>) {
        let now = Instant::now();
        let mut changed = false;
        // A pod that was listed because its container had no name yet is dropped once it has one.
        let pods: BTreeSet<Workload> = with_gpus.iter().map(Workload::without_container).collect();
        self.wanted.retain(|workload, seen| {
            let keep = with_gpus.contains(workload)
                || (now - *seen < KEEP_AFTER_GPU_USE && !pods.contains(workload));
            changed |= !keep;
            keep
        });
        for workload in with_gpus {
            changed |= self.wanted.insert(workload, now).is_none();
        }
        if changed {
            self.search_soon();
        }
    }

    fn search_soon(&mut self) {
        self.next_search = Instant::now();
        self.retry = FIRST_RETRY;
    }

    fn search(&mut self, hierarchy: &Hierarchy) {
        let index = cgroup_tree::index(&hierarchy.memory, |ids| self.processes.workload_of(ids));
        self.followed = cgroup_tree::select(&index, self.wanted.keys());
        // A container gets its GPU before its cgroup exists, so retry with exponential backoff.
        self.retry = match self.wanted.keys().all(|it| index.contains_key(it)) {
            true => SEARCH_INTERVAL,
            false => (self.retry * 2).min(SEARCH_INTERVAL),
        };
        self.next_search = Instant::now() + self.retry;
    }
}
