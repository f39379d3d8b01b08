//! The files that a kernel and a kubelet keep about workloads.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::{Setup, write_file};

pub const TRAIN: Pod = Pod {
    name: "train",
    number: 1,
};

pub fn gpu_uuid(number: u32) -> String {
    format!("GPU-{number:08}-0000-0000-0000-000000000000")
}

pub fn process(setup: &Setup, pid: u32, name: &str, cgroup: &str) {
    write_file(setup.path(&format!("proc/{pid}/comm")), format!("{name}\n"));
    write_file(
        setup.path(&format!("proc/{pid}/cgroup")),
        format!("0::{cgroup}\n"),
    );
}

/// Writes files of a cgroup, which is given by its path from the root of the tree.
pub fn write(setup: &Setup, cgroup: &str, files: &[(&str, &str)]) {
    for (name, content) in files {
        write_file(
            setup.path(&format!("sys/fs/cgroup{cgroup}/{name}")),
            content,
        );
    }
}

pub fn remove(setup: &Setup, cgroup: &str) {
    fs::remove_dir_all(setup.path(&format!("sys/fs/cgroup{cgroup}"))).unwrap();
}

/// Sets a cgroup's counts to those after `times` group kills, of two processes each.
pub fn count_kills(setup: &Setup, cgroup: &str, times: u32) {
    let kills = 3 * times;
    let events = format!("max 9\noom {times}\noom_kill {kills}\noom_group_kill {times}\n");
    write(setup, cgroup, &[("memory.events", &events)]);
}

/// A pod in the namespace `ml` with one container, `main`, under containerd and systemd.
pub struct Pod {
    pub name: &'static str,
    pub number: u32,
}

impl Pod {
    fn uid(&self) -> String {
        format!("{:08}-aaaa-bbbb-cccc-dddddddddddd", self.number)
    }

    pub fn container_id(&self) -> String {
        format!("{:064}", self.number)
    }

    pub fn cgroup(&self) -> String {
        let uid = self.uid().replace('-', "_");
        format!("/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{uid}.slice")
    }

    pub fn container_cgroup(&self) -> String {
        format!(
            "{}/cri-containerd-{}.scope",
            self.cgroup(),
            self.container_id()
        )
    }

    pub fn write_pod_log(&self, setup: &Setup) {
        let folder = format!("pods/ml_{}_{}/main", self.name, self.uid());
        fs::create_dir_all(setup.path(&folder)).unwrap();
    }

    /// The link leads nowhere, as it does where only its own folder is mounted.
    pub fn write_container_log(&self, setup: &Setup) {
        fs::create_dir_all(setup.path("containers")).unwrap();
        let link = format!(
            "containers/{}_ml_main-{}.log",
            self.name,
            self.container_id()
        );
        symlink("nowhere/0.log", setup.path(&link)).unwrap();
    }

    pub fn write_logs(&self, setup: &Setup) {
        self.write_pod_log(setup);
        self.write_container_log(setup);
    }

    /// Creates the pod's logs, and its cgroups with no kills.
    pub fn create(&self, setup: &Setup) {
        self.write_logs(setup);
        count_kills(setup, &self.cgroup(), 0);
        count_kills(setup, &self.container_cgroup(), 0);
    }

    /// The labels of the pod's container, for a selector.
    pub fn labels(&self) -> String {
        let name = self.name;
        format!(
            r#"k8s_namespace_name="ml",k8s_pod_name="{name}",k8s_container_name="main",container_id="""#
        )
    }
}
