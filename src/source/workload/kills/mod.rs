//! Counts OOM kills by workload, from the cgroups. Unlike the kernel log, this needs no privilege.
//!
//! When a kill ends a container, its cgroup is removed within moments, and often its pod's too.
//! Periodic reads would miss that, so a thread also reads every workload's counters as soon as any
//! process on the node is killed.

mod counters;
mod totals;
mod trigger;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{io, thread};

use chrono::Utc;

use self::counters::KillCounters;
use self::totals::KillTotals;
use super::cgroup_files::{self, Hierarchy};
use super::cgroup_tree::{self, CgroupIndex};
use super::processes::Processes;
use crate::model::fault::{CountedKill, Observation};
use crate::model::workload::{KillCount, Workload};
use crate::source::interface::SourceContext;
use crate::source::spawn_thread;
use crate::sync::Lock;

const WHOLE_TREE: &str = "";

pub(super) struct KillWatcher {
    mount: PathBuf,
    processes: Arc<Processes>,
    observations: SyncSender<Observation>,
    state: Mutex<KillState>,
}

#[derive(Default)]
struct KillState {
    /// The whole tree has been read once. The kills found then happened before the agent started.
    has_baseline: bool,
    counters: KillCounters,
    totals: KillTotals,
}

impl KillWatcher {
    pub fn start(context: &SourceContext) -> io::Result<Arc<Self>> {
        let watcher = Arc::new(Self {
            mount: cgroup_files::mount(&context.config),
            processes: context.processes.clone(),
            observations: context.observations.clone(),
            state: Mutex::default(),
        });
        if !context.config.sysfs.as_os_str().is_empty() {
            let config = context.config.clone();
            let watcher = watcher.clone();
            spawn_thread("oom-kills", move || {
                trigger::watch(&config, || watcher.read_after_kill())
            })?;
        }
        Ok(watcher)
    }

    fn read_after_kill(&self) {
        let started = Instant::now();
        self.read(&mut self.state.locked(), Path::new(WHOLE_TREE));
        // With this pause, a constant stream of kills costs at most a fifth of a core.
        thread::sleep(4 * started.elapsed());
    }

    /// Records which workloads have a GPU, and reads their `cgroups`. Returns the kill counts of
    /// those workloads, and of GPU workloads that had a kill recently.
    pub fn follow<'a>(
        &self,
        with_gpus: impl Iterator<Item = &'a Workload>,
        cgroups: &'a CgroupIndex,
    ) -> Vec<(Workload, KillCount)> {
        let state = &mut *self.state.locked();
        if !state.has_baseline {
            self.read(state, Path::new(WHOLE_TREE));
        }
        let outermost = cgroups.values().map(|path| cgroup_tree::outermost(path));
        for top in BTreeSet::from_iter(outermost) {
            self.read(state, top);
        }
        let root = Hierarchy::at(&self.mount).memory;
        let folder_of = |workload| Some(root.join(cgroup_tree::outermost(cgroups.get(workload)?)));
        let with_gpus = with_gpus.chain(cgroups.keys());
        let with_folders = with_gpus.map(|workload| (workload, folder_of(workload)));
        let now = Instant::now();
        state.counters.prune(&root, now);
        state.totals.update(with_folders, now);
        let is_readable = |workload: &Workload| {
            (cgroups.get(workload)).is_some_and(|path| state.counters.is_readable(path))
        };
        state.totals.exported(is_readable, now)
    }

    pub fn is_gpu_workload(&self, workload: &Workload) -> bool {
        self.state.locked().totals.is_gpu_workload(workload)
    }

    fn read(&self, state: &mut KillState, top: &Path) {
        let hierarchy = Hierarchy::at(&self.mount);
        let now = Instant::now();
        let time = Utc::now();
        let name = |path: &Path| self.processes.workload_of_cgroup(&path.to_string_lossy());
        for new_kills in state
            .counters
            .read(&hierarchy, top, name, !state.has_baseline, now)
        {
            let workload = name(&new_kills.cgroup);
            if workload == Workload::default() {
                continue;
            }
            let outermost = cgroup_tree::outermost(&new_kills.cgroup);
            let folder = hierarchy.memory.join(outermost);
            let when = state.has_baseline.then_some((now, time));
            if state.totals.add(&workload, folder, new_kills.kills, when) {
                let kill = Box::new(CountedKill {
                    workload,
                    at_limit: new_kills.at_limit,
                    with_group: new_kills.with_group,
                    limit: new_kills.limit,
                    time,
                });
                let _ = self.observations.send(Observation::CountedKill(kill));
            }
        }
        state.has_baseline = true;
    }
}
