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

/// True if `workload` names the peer's pod or container, or if the peer is in none but the agent's.
/// `pid` is in the agent's PID namespace.
pub(crate) fn is_placed(pid: u32, workload: &Workload) -> bool {
    workload.pod.is_some()
        || workload.container_id.is_some()
        || is_outside_other_containers(Path::new("/proc"), pid)
}

fn is_outside_other_containers(procfs: &Path, pid: u32) -> bool {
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
    place(&pid.to_string()).is_some_and(|peer| peer == (None, None) || Some(peer) == place("self"))
        && is_running()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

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
        let placed = [1, 2, 3, 4].map(|pid| is_outside_other_containers(procfs.path(), pid));
        assert_eq!(placed, [true, false, true, false]);
    }

    #[test]
    fn a_peer_that_has_ended_is_not_on_the_host() {
        let mut child = Command::new("true").spawn().unwrap();
        let leave_a_zombie = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&child)), leave_a_zombie).unwrap();
        assert!(is_placed(std::process::id(), &Workload::default()));
        assert!(!is_placed(child.id(), &Workload::default()));
        child.wait().unwrap();
    }
}
