//! Finds workloads' cgroups by searching the tree. Inside a container's cgroup namespace,
//! `/proc/PID/cgroup` gives only the end of a path, so it cannot be used.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::cgroup_ids::CgroupIds;
use crate::model::workload::Workload;
use crate::source::files::unless_gone;

const MAX_FOLDERS: usize = 32_768;

/// Each workload's cgroup, as a path from the root of the hierarchy.
pub(super) type CgroupIndex = BTreeMap<Workload, PathBuf>;

/// The cgroups at and below `top`, parents first, each with its inode number and whether it
/// could be listed.
pub(super) fn walk(top: &Path) -> impl Iterator<Item = (PathBuf, u64, bool)> + use<> {
    let mut queue = VecDeque::from([(top.to_owned(), 0)]);
    let mut remaining = MAX_FOLDERS;
    std::iter::from_fn(move || {
        let (folder, inode) = queue.pop_front()?;
        let listing = unless_gone(fs::read_dir(&folder));
        let is_listed = listing.is_ok();
        let entries = listing.ok().flatten().into_iter().flatten().flatten();
        let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let queued = queue.len();
        queue.extend(
            below
                .take(remaining)
                .map(|entry| (entry.path(), entry.ino())),
        );
        remaining -= queue.len() - queued;
        Some((folder, inode, is_listed))
    })
}

/// The cgroups at and below `top` at which a pod, container or job begins, parents first. `top` and
/// the paths that come back are relative to `root`.
pub(super) fn workload_cgroups(
    root: &Path,
    top: &Path,
) -> impl Iterator<Item = (PathBuf, CgroupIds)> {
    walk(&root.join(top)).filter_map(move |(folder, ..)| {
        let path = folder.strip_prefix(root).ok()?;
        let ids = ids_of(path);
        (ids_of(path.parent()?) != ids).then(|| (path.to_owned(), ids))
    })
}

/// The outermost workload cgroup that contains `path`, such as a container's pod.
pub(super) fn outermost(path: &Path) -> &Path {
    let is_in_workload = |above: &&Path| ids_of(above) != CgroupIds::default();
    path.ancestors()
        .take_while(is_in_workload)
        .last()
        .unwrap_or(path)
}

/// The kernel numbers cgroups in order, and reuses no number.
pub(super) fn inode(cgroup: &Path) -> Option<u64> {
    Some(fs::metadata(cgroup).ok()?.ino())
}

fn ids_of(path: &Path) -> CgroupIds {
    CgroupIds::of_path(&path.to_string_lossy())
}

/// The cgroup of every pod, container and job that has a name.
pub(super) fn index(root: &Path, name: impl Fn(&CgroupIds) -> Workload) -> CgroupIndex {
    let mut found = Vec::new();
    for (path, ids) in workload_cgroups(root, Path::new("")) {
        let workload = name(&ids);
        // A pod's sandbox container has no name, and must not be mistaken for the pod.
        let is_sandbox =
            ids.in_kubernetes && ids.container_id.is_some() && workload.container.is_none();
        if !is_sandbox {
            found.push((inode(&root.join(&path)), workload, path));
        }
    }
    // A restarted container has the same names as before. Sorting makes the newest cgroup win.
    found.sort_unstable_by_key(|(inode, ..)| *inode);
    let found = found.into_iter();
    found.map(|(_, workload, path)| (workload, path)).collect()
}

/// The cgroups of `wanted`, without any that is inside another, so that no byte counts twice. If a
/// pod's containers have no names, the pod's cgroup is used instead.
pub(super) fn select<'a>(
    index: &CgroupIndex,
    wanted: impl Iterator<Item = &'a Workload>,
) -> CgroupIndex {
    let with_named_containers: BTreeSet<Workload> = (index.keys())
        .filter(|workload| workload.container.is_some())
        .map(Workload::without_container)
        .collect();
    let chosen: Vec<(&Workload, &PathBuf)> = wanted
        .filter_map(|workload| {
            let pod = Some(workload.without_container())
                .filter(|pod| !with_named_containers.contains(pod));
            (index.get_key_value(workload)).or_else(|| index.get_key_value(&pod?))
        })
        .collect();
    let paths: BTreeSet<&Path> = chosen.iter().map(|(_, path)| path.as_path()).collect();
    (chosen.iter())
        .filter(|(_, path)| !path.ancestors().skip(1).any(|above| paths.contains(above)))
        .map(|&(workload, path)| (workload.clone(), path.clone()))
        .collect()
}
