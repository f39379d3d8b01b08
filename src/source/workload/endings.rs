//! Detects that a workload has ended: it had a cgroup, and has none now.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::cgroup_files::{self, Hierarchy};
use super::cgroup_tree;
use super::processes::Processes;
use crate::model::workload::Workload;
use crate::source::{SourceConfig, files};

pub(crate) struct Endings {
    mount: PathBuf,
    processes: Arc<Processes>,
    /// `None` if the cgroup was never found. That workload may still run, because the tree may not
    /// be the host's.
    cgroups: BTreeMap<Workload, Option<PathBuf>>,
}

impl Endings {
    pub fn new(config: &SourceConfig, processes: Arc<Processes>) -> Self {
        Self {
            mount: cgroup_files::mount(config),
            processes,
            cgroups: BTreeMap::new(),
        }
    }

    /// The workloads in `watched` that have ended since an earlier call.
    pub fn among(&mut self, mut watched: BTreeSet<Workload>) -> BTreeSet<Workload> {
        watched.remove(&Workload::default());
        self.cgroups
            .retain(|workload, _| watched.contains(workload));
        let mut ended: BTreeSet<Workload> = (self.cgroups.iter())
            .filter(|(_, cgroup)| cgroup.as_deref().is_some_and(files::is_gone))
            .map(|(workload, _)| workload.clone())
            .collect();
        if ended.is_empty() && self.cgroups.len() == watched.len() {
            return ended;
        }

        let index = self.index();
        // A restarted container has its old names and a new cgroup.
        ended.retain(|workload| !index.contains_key(workload));
        for workload in watched {
            let found = (index.get(&workload))
                .or_else(|| index.get(&workload.without_container()))
                .cloned();
            let known = self.cgroups.remove(&workload).flatten();
            if !ended.contains(&workload) {
                self.cgroups.insert(workload, found.or(known));
            }
        }
        ended
    }

    /// The folder of every workload's cgroup.
    pub fn index(&self) -> BTreeMap<Workload, PathBuf> {
        let root = Hierarchy::at(&self.mount).memory;
        let mut index = cgroup_tree::index(&root, |ids| self.processes.workload_of(ids));
        index.values_mut().for_each(|path| *path = root.join(&path));
        index
    }
}
