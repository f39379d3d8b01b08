//! Checks whether a job still exists. Missing heartbeats do not prove that it has ended, because a
//! suspended job sends none either.

use std::path::PathBuf;
use std::{fs, io};

use procfs::FromRead;
use procfs::process::{Stat, StatFlags};

use super::cgroup_tree;
use crate::source::files::{is_gone, unless_gone};

/// Something that exists for as long as a job does.
#[derive(Debug, Clone)]
pub(crate) enum Liveness {
    /// Each pid with its start time, which distinguishes it from a later process with that pid.
    Processes(Vec<(u32, u64)>),
    /// The folder with its inode number, which distinguishes it from a later cgroup at that path.
    Cgroup(PathBuf, u64),
}

impl Liveness {
    /// A launcher and its children, which may outlive it. `pid` is in the agent's PID namespace.
    pub fn of_launcher(pid: u32) -> Option<Self> {
        let running = |pid| Some((pid, start_time(pid).ok()??));
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
        let mut processes = vec![running(pid)?];
        // Without the list, the launcher's end would pass for that of a job that still runs.
        for child in children.ok()?.split_whitespace() {
            processes.extend(child.parse().ok().and_then(running));
        }
        Some(Self::Processes(processes))
    }

    pub fn of_cgroup(folder: PathBuf) -> Option<Self> {
        cgroup_tree::inode(&folder).map(|inode| Self::Cgroup(folder, inode))
    }

    /// True only if the job has certainly ended.
    pub fn has_ended(&self) -> bool {
        match self {
            Self::Processes(processes) => (processes.iter())
                .all(|&(pid, started)| start_time(pid).is_ok_and(|now| now != Some(started))),
            Self::Cgroup(folder, inode) => match cgroup_tree::inode(folder) {
                Some(now) => now != *inode,
                None => is_gone(folder),
            },
        }
    }
}

/// `None` if the process is gone or exiting. Freeing a large job's memory can take a minute.
fn start_time(pid: u32) -> io::Result<Option<u64>> {
    let Some(text) = unless_gone(fs::read(format!("/proc/{pid}/stat")))? else {
        return Ok(None);
    };
    let stat = Stat::from_read(text.as_slice()).map_err(io::Error::other)?;
    Ok((stat.flags & StatFlags::PF_EXITING.bits() == 0).then_some(stat.starttime))
}
