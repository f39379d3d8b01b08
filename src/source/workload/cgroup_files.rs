//! A cgroup's memory figures, under v1 and v2.

use std::fs;
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::cgroup_tree;
use crate::model::skipped_readings::SkippedReadings;
use crate::model::workload::HostUse;
use crate::source::SourceConfig;
use crate::source::files::{self, number, number_after, unless_gone};
use crate::source::host::read_stalls;

/// v1 writes "no limit" as the largest number of pages that fits.
const NO_LIMIT: u64 = 1 << 62;

pub(super) const EVENTS_FILE: &str = "memory.events";

pub(super) fn mount(config: &SourceConfig) -> PathBuf {
    config.sysfs.join("fs/cgroup")
}

/// The cgroup trees that are mounted under `/sys/fs/cgroup`.
pub(super) struct Hierarchy {
    pub memory: PathBuf,
    /// Beside v1, systemd mounts a v2 tree without controllers, which still has the stall files.
    unified: PathBuf,
    pub is_v1: bool,
}

impl Hierarchy {
    pub fn at(mount: &Path) -> Self {
        let is_v1 = mount.join("memory").is_dir() && !mount.join("cgroup.controllers").exists();
        let tree = |v1_name| match is_v1 {
            true => mount.join(v1_name),
            false => mount.to_owned(),
        };
        Self {
            memory: tree("memory"),
            unified: tree("unified"),
            is_v1,
        }
    }

    /// The cgroups directly below the root.
    pub fn top_level(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let entries = fs::read_dir(&self.memory).into_iter().flatten().flatten();
        (entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())))
            .map(|entry| entry.path())
    }

    /// True in a container, unless the host's tree is mounted there.
    pub fn is_single_cgroup(&self) -> bool {
        self.top_level().next().is_none() && self.usage(Path::new("")).is_some()
    }

    /// `None` once the cgroup is gone.
    pub fn read(&self, path: &Path, skipped: &SkippedReadings) -> Option<HostUse> {
        let folder = self.memory.join(path);
        if !folder.is_dir() {
            return None;
        }
        let mut host_use = HostUse::default();
        if !skipped.workload_memory {
            let usage = self.usage(path);
            let stat = files::text(folder.join("memory.stat")).unwrap_or_default();
            let key = self.by_version("total_inactive_file ", "inactive_file ");
            host_use.usage = usage;
            host_use.working_set = usage.and_then(|all| all.checked_sub(number_after(&stat, key)?));
            host_use.limit = self.limit(path);
        }
        if !skipped.workload_stalls {
            host_use.stalls = read_stalls(&self.unified.join(path), "pressure").unwrap_or_default();
        }
        Some(host_use)
    }

    fn by_version(&self, v1: &'static str, v2: &'static str) -> &'static str {
        if self.is_v1 { v1 } else { v2 }
    }

    fn usage(&self, path: &Path) -> Option<u64> {
        let file = self.by_version("memory.usage_in_bytes", "memory.current");
        number(self.memory.join(path).join(file))
    }

    pub fn limit(&self, path: &Path) -> Option<u64> {
        let file = self.by_version("memory.limit_in_bytes", "memory.max");
        number(self.memory.join(path).join(file)).filter(|&limit| limit < NO_LIMIT)
    }

    pub fn oom_events(&self, path: &Path, v1_kills: &mut V1KillCounts) -> Option<OomEvents> {
        let folder = self.memory.join(path);
        if self.is_v1 {
            let kills = v1_kills.count(&folder)?;
            return Some(OomEvents {
                kills,
                ..OomEvents::default()
            });
        }
        let events = files::text(folder.join(EVENTS_FILE)).ok()?;
        Some(OomEvents {
            kills: parse_oom_kills(&events)?,
            limits_reached: number_after(&events, "oom "),
            group_kills: number_after(&events, "oom_group_kill "),
        })
    }

    /// Whether an OOM kill in this cgroup kills all of its processes.
    pub fn kills_as_group(&self, path: &Path) -> bool {
        number(self.memory.join(path).join("memory.oom.group")) == Some(1)
    }
}

/// The counts for a cgroup and all its descendants, including removed ones.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct OomEvents {
    pub kills: u64,
    /// Under v2 only.
    pub limits_reached: Option<u64>,
    /// Under v2 from Linux 5.17.
    pub group_kills: Option<u64>,
}

/// Cgroup v1 counts a kill only in the victim's own cgroup. That cgroup, such as a Slurm task's,
/// may be removed long before the job's, so its count is kept here and the sum never falls.
#[derive(Default)]
pub(super) struct V1KillCounts(HashMap<(PathBuf, u64), u64>);

impl V1KillCounts {
    const MAX_KEPT: usize = 1024;

    fn count(&mut self, top: &Path) -> Option<u64> {
        let mut known = false;
        for (folder, inode, is_listed) in cgroup_tree::walk(top) {
            // A cgroup that cannot be read may have had kills, so the sum is then unknown.
            let control = files::text(folder.join("memory.oom_control"));
            let control = unless_gone(control).ok().filter(|_| is_listed)?;
            let kills = control.and_then(|text| parse_oom_kills(&text));
            known |= kills.is_some();
            if let Some(kills @ 1..) = kills {
                // Past the limit the sum would be too low, so it is unknown.
                if self.0.len() >= Self::MAX_KEPT {
                    return None;
                }
                self.0.insert((folder, inode), kills);
            }
        }
        let sum = self.0.values().copied().try_fold(0, u64::checked_add);
        sum.filter(|_| known)
    }
}

/// The count of OOM kills in `memory.events`, `memory.oom_control` or `/proc/vmstat`.
pub(super) fn read_oom_kills(file: &Path) -> Option<u64> {
    parse_oom_kills(&files::text(file).ok()?)
}

fn parse_oom_kills(text: &str) -> Option<u64> {
    number_after(text, "oom_kill ")
}
