//! Parses the pod, container and Slurm job ids out of a cgroup's path.

/// The ids in a cgroup path. Names come from the kubelet's log folders.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct CgroupIds {
    /// With dashes, whichever way the cgroup driver spells it.
    pub pod_uid: Option<String>,
    pub container_id: Option<String>,
    /// True also for a container of a Kubernetes runtime whose pod the path does not show.
    pub in_kubernetes: bool,
    /// A number or a SLUID.
    pub slurm_job_id: Option<String>,
}

/// Each runtime's prefix for a container's id, and whether the runtime serves only Kubernetes.
/// Monitor processes (`crio-conmon-`, `libpod-conmon-`) are not containers, so they are not listed.
const RUNTIMES: [(&str, bool); 6] = [
    ("cri-containerd-", true),
    ("crio-", true),
    ("docker-", false),
    ("libpod-", false),
    ("nerdctl-", false),
    ("", false),
];

impl CgroupIds {
    /// Parses the text of `/proc/PID/cgroup`. Under cgroup v1 the lines differ, and the line with
    /// the most specific ids is used.
    pub fn of_process(cgroup_file: &str) -> Self {
        (cgroup_file.lines())
            .filter_map(|line| line.splitn(3, ':').nth(2))
            .map(Self::of_path)
            .max_by_key(|ids| {
                [&ids.pod_uid, &ids.slurm_job_id, &ids.container_id].map(Option::is_some)
            })
            .unwrap_or_default()
    }

    /// The path may start anywhere: a private cgroup namespace shows it from `..`.
    pub fn of_path(path: &str) -> Self {
        let path = path.trim_end().trim_end_matches(" (deleted)");
        let (mut ids, mut previous) = (Self::default(), "");
        // containerd joins the pod and the container with colons when the drivers disagree.
        for segment in path.split(['/', ':']) {
            if let Some(uid) = pod_uid(segment) {
                // Ids earlier in the path belong to a container that runs the node itself, as with
                // kind.
                ids = Self {
                    pod_uid: Some(uid),
                    in_kubernetes: true,
                    ..Self::default()
                };
            } else if let Some((id, in_kubernetes)) = container_id(segment) {
                // A container that a pod starts by itself belongs to the pod's container.
                if ids.pod_uid.is_none() || ids.container_id.is_none() {
                    ids.container_id = Some(id.to_owned());
                    ids.in_kubernetes |= in_kubernetes;
                }
            } else if ids.slurm_job_id.is_none() {
                ids.slurm_job_id = slurm_job_id(previous, segment).map(str::to_owned);
            }
            previous = segment;
        }
        ids
    }
}

/// Whether the text of `/proc/PID/cgroup` is that of a process which Slurm started. Without its
/// cgroup plugins, Slurm leaves jobs in one of its daemons' cgroups.
pub(super) fn is_under_slurm(cgroup_file: &str) -> bool {
    (cgroup_file.split(['/', '\n']))
        .any(|segment| segment == "slurmd.service" || segment.ends_with("slurmstepd.scope"))
}

fn pod_uid(segment: &str) -> Option<String> {
    let (before, uid) = segment.trim_end_matches(".slice").rsplit_once("pod")?;
    let groups = || uid.split(['-', '_']);
    // A static pod's UID is a hash without dashes.
    let has_uid_shape = [&[8, 4, 4, 4, 12][..], &[32]]
        .iter()
        .any(|lengths| groups().map(str::len).eq(lengths.iter().copied()));
    ((before.is_empty() || before.contains("kubepods")) && has_uid_shape && groups().all(is_hex))
        .then(|| uid.replace('_', "-"))
}

fn container_id(segment: &str) -> Option<(&str, bool)> {
    let name = segment.trim_end_matches(".scope");
    RUNTIMES.iter().find_map(|&(prefix, in_kubernetes)| {
        let id = name.strip_prefix(prefix)?;
        (id.len() == 64 && is_hex(id)).then_some((id, in_kubernetes))
    })
}

/// An `s` and 13 digits of Crockford's base 32, as Slurm prints them.
pub(super) fn is_sluid(text: &str) -> bool {
    let is_digit = |byte| b"0123456789ABCDEFGHJKMNPQRSTVWXYZ".contains(&byte);
    (text.strip_prefix('s')).is_some_and(|rest| rest.len() == 13 && rest.bytes().all(is_digit))
}

/// The job's number, or its SLUID, after which Slurm 26.05 names the folder by default.
fn slurm_job_id<'a>(parent: &str, segment: &'a str) -> Option<&'a str> {
    let is_number = |text: &&str| {
        (1..=10).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
    };
    let in_scope = parent.ends_with("slurmstepd.scope");
    if in_scope && is_sluid(segment) {
        return Some(segment);
    }
    let under_slurm = in_scope || parent.strip_prefix("uid_").filter(is_number).is_some();
    (segment.strip_prefix("job_")).filter(|id| under_slurm && is_number(id))
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "2c48913c-b29f-11e7-9350-020968147796";

    fn expand(path: &str) -> String {
        path.replace("UID_", &UID.replace('-', "_"))
            .replace("UID", UID)
            .replace("OTHER", &"0f".repeat(32))
            .replace("ID", &"9b".repeat(32))
    }

    fn container() -> CgroupIds {
        CgroupIds {
            container_id: Some(expand("ID")),
            ..CgroupIds::default()
        }
    }

    fn pod_container() -> CgroupIds {
        CgroupIds {
            pod_uid: Some(UID.into()),
            in_kubernetes: true,
            ..container()
        }
    }

    #[track_caller]
    fn assert_all(paths: &[&str], expected: &CgroupIds) {
        for path in paths {
            assert_eq!(&CgroupIds::of_path(&expand(path)), expected, "{path}");
        }
    }

    #[test]
    fn every_kubernetes_layout_gives_the_pod_and_its_container() {
        let paths = [
            "/kubepods/podUID/ID",
            "/kubepods/burstable/podUID/ID",
            "/kubepods/besteffort/podUID/crio-ID",
            "/kubepods.slice/kubepods-podUID_.slice/cri-containerd-ID.scope",
            "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podUID_.slice/docker-ID.scope",
            "/kubepods.slice/kubepods-podUID_.slice/crio-ID.scope/container",
            "/system.slice/containerd.service/kubepods-burstable-podUID_.slice:cri-containerd:ID",
            "/docker/OTHER/kubelet.slice/kubelet-kubepods-besteffort-podUID_.slice/cri-containerd-ID.scope",
            "/kubepods/podUID/ID/docker/OTHER",
            "/../../podUID/ID",
            "/../../kubepods-burstable-podUID_.slice/cri-containerd-ID.scope (deleted)",
        ];
        assert_all(&paths, &pod_container());
    }

    #[test]
    fn a_container_monitor_belongs_to_the_pod_but_to_no_container() {
        let pod = CgroupIds {
            container_id: None,
            ..pod_container()
        };
        assert_all(&["/kubepods-podUID_.slice/crio-conmon-ID.scope"], &pod);
    }

    #[test]
    fn a_static_pod_has_a_hash_for_a_uid() {
        let hash = "ab".repeat(16);
        let ids = CgroupIds::of_path(&format!("/kubepods/burstable/pod{hash}"));
        assert_eq!(ids.pod_uid, Some(hash));
    }

    #[test]
    fn containers_outside_kubernetes_have_an_id_alone() {
        let paths = [
            "/docker/ID",
            "/system.slice/docker-ID.scope",
            "/../docker-ID.scope/init.scope",
            "/machine.slice/libpod-ID.scope/container",
            "/docker/OTHER/docker/ID",
        ];
        assert_all(&paths, &container());
    }

    #[test]
    fn slurm_jobs_have_their_number() {
        let paths = [
            "/slurm/uid_1000/job_4711/step_0/task_0",
            "/slurm_node1/uid_0/job_4711/step_batch",
            "/system.slice/slurmstepd.scope/job_4711/step_0/user/task_0",
            "/system.slice/node1_slurmstepd.scope/job_4711/step_0/user/uid_1/job_1",
        ];
        let job = CgroupIds {
            slurm_job_id: Some("4711".into()),
            ..CgroupIds::default()
        };
        assert_all(&paths, &job);
    }

    #[test]
    fn similar_paths_give_no_ids() {
        let paths = [
            "",
            "/",
            "/user.slice/user-1000.slice/session-3.scope",
            "/system.slice/slurmstepd.scope/system",
            "/system.slice/slurmstepd.scope/s5K1KKYAYG5D0/step_0",
            "/system.slice/s5K1KKYAYG5D00/step_0",
            "/system.slice/slurmstepd.scope/job_/step_0",
            "/batch/job_4711",
            "/system.slice/tripodUID",
            "/kubepods/podUID0",
            "/docker/ID0",
            "/machine.slice/libpod-conmon-ID.scope",
        ];
        assert_all(&paths, &CgroupIds::default());
    }

    #[test]
    fn under_v1_the_line_with_a_pod_wins() {
        let file = "12:rdma:/\n4:memory:/kubepods-podUID_.slice:cri-containerd:ID\n\
                    1:name=systemd:/docker/OTHER\n0::/system.slice/containerd.service\n";
        assert_eq!(CgroupIds::of_process(&expand(file)), pod_container());
    }

    #[test]
    fn mangled_paths_give_well_formed_ids_or_none() {
        let path = expand("/uid_1/job_2/kubepods-podUID_.slice/crio-ID.scope/uid_1/job_2");
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..5000 {
            let mut chars: Vec<char> = path.chars().collect();
            for _ in 0..3 {
                let at = random.usize(..chars.len());
                chars[at] = random.choice(['/', ':', '-', '_', 'é', '\n', '0']).unwrap();
            }
            let ids = CgroupIds::of_path(&String::from_iter(chars));
            assert!((ids.container_id).is_none_or(|id| id.len() == 64 && is_hex(&id)));
            assert!((ids.pod_uid).is_none_or(|uid| is_hex(&uid.replace('-', ""))));
            assert!((ids.slurm_job_id).is_none_or(|id| id.parse::<u64>().is_ok()));
        }
    }
}
