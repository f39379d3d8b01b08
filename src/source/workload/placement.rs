//! Whether a peer without a pod's name or a container's id is really on the host.
//!
//! A pod whose name is not known has the same empty workload as a process on the host. So has a
//! process that is hidden from the agent, or that has left its connection to a child and ended.

use std::path::Path;

use procfs::FromRead;
use procfs::process::{Stat, StatFlags};

use super::cgroup_ids::CgroupIds;
use crate::model::workload::Workload;
use crate::source::files;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    /// Its workload names its pod or container, or it is in none but the agent's.
    Known,
    UnnamedContainer,
    Unknown,
}

/// `pid` is in the agent's PID namespace.
pub(crate) fn placement(pid: u32, workload: &Workload) -> Placement {
    match workload.pod.is_some() || workload.container_id.is_some() {
        true => Placement::Known,
        false => placement_by_cgroup(Path::new("/proc"), pid),
    }
}

fn placement_by_cgroup(procfs: &Path, pid: u32) -> Placement {
    let place = |process: &str| {
        let cgroups = files::text(procfs.join(process).join("cgroup")).ok()?;
        let ids = CgroupIds::of_process(&cgroups);
        Some((ids.pod_uid, ids.container_id))
    };
    // Under cgroup v1, a process that is ending shows the root cgroup.
    let is_running = || {
        Stat::from_file(procfs.join(format!("{pid}/stat")))
            .is_ok_and(|stat| stat.flags & StatFlags::PF_EXITING.bits() == 0)
    };
    match place(&pid.to_string()) {
        Some(peer) if peer != (None, None) && Some(&peer) != place("self").as_ref() => {
            Placement::UnnamedContainer
        }
        Some(_) if is_running() => Placement::Known,
        _ => Placement::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

    use super::Placement::*;
    use super::*;

    #[test]
    fn a_peer_in_an_unnamed_pod_is_not_on_the_host_unless_the_pod_is_the_agents() {
        let procfs = tempfile::tempdir().unwrap();
        let pod = |number: u32| {
            format!("/kubepods/pod{number:08}-aaaa-bbbb-cccc-dddddddddddd/{number:064}")
        };
        let host = "/user.slice".to_owned();
        for (process, cgroup) in [("self", pod(1)), ("1", pod(1)), ("2", pod(2)), ("3", host)] {
            let folder = procfs.path().join(process);
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("cgroup"), format!("0::{cgroup}\n")).unwrap();
            fs::write(folder.join("stat"), fs::read("/proc/self/stat").unwrap()).unwrap();
        }
        let placed = [1, 2, 3, 4].map(|pid| placement_by_cgroup(procfs.path(), pid));
        assert_eq!(placed, [Known, UnnamedContainer, Known, Unknown]);
    }

    #[test]
    fn a_peer_that_has_ended_is_not_on_the_host() {
        let mut child = Command::new("true").spawn().unwrap();
        let leave_a_zombie = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&child)), leave_a_zombie).unwrap();
        assert_eq!(placement(std::process::id(), &Workload::default()), Known);
        assert_eq!(placement(child.id(), &Workload::default()), Unknown);
        child.wait().unwrap();
    }
}
