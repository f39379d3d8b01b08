//! The kernel's counts of OOM kills, which need neither an agent nor a privilege.

use std::fs;
use std::path::{Path, PathBuf};

use crate::model::job::KillsDuringJob;

pub(crate) struct KillBaseline {
    cgroup: Option<Counter>,
    host: Option<Counter>,
}

impl KillBaseline {
    pub fn start(procfs: &Path, sysfs: &Path) -> Self {
        let cgroups = fs::read_to_string(procfs.join("self/cgroup")).unwrap_or_default();
        let root = sysfs.join("fs/cgroup");
        Self {
            cgroup: (cgroups.lines().filter_map(|line| cgroup_file(&root, line)))
                .find_map(Counter::start),
            host: Counter::start(procfs.join("vmstat")),
        }
    }

    pub fn kills(&self) -> KillsDuringJob {
        let rise = |counter: &Option<Counter>| counter.as_ref()?.rise();
        (rise(&self.cgroup).map(KillsDuringJob::InCgroup))
            .or_else(|| rise(&self.host).map(KillsDuringJob::OnHost))
            .unwrap_or(KillsDuringJob::Unknown)
    }
}

/// The file with the kill count for a line of `/proc/self/cgroup`, under cgroup v2 or v1.
fn cgroup_file(root: &Path, line: &str) -> Option<PathBuf> {
    let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
    if controllers.is_empty() {
        return Some(root.join(path).join("memory.events"));
    }
    (controllers.split(',').any(|name| name == "memory"))
        .then(|| root.join("memory").join(path).join("memory.oom_control"))
}

struct Counter {
    file: PathBuf,
    at_start: u64,
}

impl Counter {
    fn start(file: PathBuf) -> Option<Self> {
        let at_start = read(&file)?;
        Some(Self { file, at_start })
    }

    fn rise(&self) -> Option<u64> {
        read(&self.file)?.checked_sub(self.at_start)
    }
}

fn read(file: &Path) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines()
        .find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}
