//! Pod and container names, from the entry names of the kubelet's log folders. No log is opened.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::cgroup_ids::CgroupIds;
use crate::model::workload::Workload;

const MAX_ENTRIES: usize = 16_384;
/// A folder's timestamps are coarse and can miss a change, so it is listed again after this long.
const RELIST_INTERVAL: Duration = Duration::from_secs(10);

/// The inode and the change time, which differ once a file has been replaced or changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct FileVersion(u64, i64, i64);

impl FileVersion {
    pub fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        Some(Self(file.ino(), file.ctime(), file.ctime_nsec()))
    }
}

pub(super) struct PodNames {
    pods: LogFolder,
    containers: LogFolder,
}

impl PodNames {
    pub fn new(pod_logs: &Path, container_logs: &Path) -> Self {
        Self {
            pods: LogFolder::new(pod_logs, pod_entry),
            containers: LogFolder::new(container_logs, container_entry),
        }
    }

    pub fn workload(&mut self, ids: &CgroupIds) -> Workload {
        let named = (ids.container_id.as_deref())
            .and_then(|id| self.containers.get(id))
            .or_else(|| self.pods.get(ids.pod_uid.as_deref()?));
        let unnamed = || Workload {
            container_id: ids.container_id.clone().filter(|_| !ids.in_kubernetes),
            ..Workload::default()
        };
        named.unwrap_or_else(unnamed)
    }
}

type ParseEntry = fn(&str) -> Option<(&str, Workload)>;

/// An id never gets another name, so the folder is read again only for an unknown id.
struct LogFolder {
    folder: PathBuf,
    parse: ParseEntry,
    by_id: HashMap<String, Workload>,
    listed: Option<(Instant, FileVersion)>,
}

impl LogFolder {
    fn new(folder: &Path, parse: ParseEntry) -> Self {
        Self {
            folder: folder.to_owned(),
            parse,
            by_id: HashMap::default(),
            listed: None,
        }
    }

    fn get(&mut self, id: &str) -> Option<Workload> {
        if !self.by_id.contains_key(id) {
            self.refresh();
        }
        self.by_id.get(id).cloned()
    }

    fn refresh(&mut self) {
        let Some(version) = FileVersion::of(&self.folder) else {
            return;
        };
        if (self.listed).is_some_and(|(at, then)| then == version && at.elapsed() < RELIST_INTERVAL)
        {
            return;
        }
        self.listed = Some((Instant::now(), version));
        let entries = fs::read_dir(&self.folder).into_iter().flatten();
        self.by_id = (entries.take(MAX_ENTRIES))
            .filter_map(|entry| {
                let name = entry.ok()?.file_name();
                let (id, workload) = (self.parse)(name.to_str()?)?;
                Some((id.to_owned(), workload))
            })
            .collect();
    }
}

/// `<namespace>_<pod>_<uid>`
fn pod_entry(entry: &str) -> Option<(&str, Workload)> {
    let [namespace, pod, uid] = three_names(entry)?;
    Some((uid, Workload::in_pod(namespace, pod, None)))
}

/// `<pod>_<namespace>_<container>-<id>.log`
fn container_entry(entry: &str) -> Option<(&str, Workload)> {
    let (names, id) = entry.strip_suffix(".log")?.rsplit_once('-')?;
    let [pod, namespace, container] = three_names(names)?;
    Some((id, Workload::in_pod(namespace, pod, Some(container))))
}

fn three_names(text: &str) -> Option<[&str; 3]> {
    let is_name = |name: &&str| {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
        !name.is_empty() && name.bytes().all(allowed)
    };
    let names: [&str; 3] = text.split('_').collect::<Vec<_>>().try_into().ok()?;
    names.iter().all(is_name).then_some(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_folders_order_their_names_differently() {
        assert_eq!(
            pod_entry("ml_train-0.a_2c48-913c"),
            Some(("2c48-913c", Workload::in_pod("ml", "train-0.a", None)))
        );
        assert_eq!(
            container_entry("train-0_ml_side-car-9b9b.log"),
            Some(("9b9b", Workload::in_pod("ml", "train-0", Some("side-car"))))
        );
    }

    #[test]
    fn other_entries_give_no_workload() {
        for entry in ["lost+found", "2c48-913c", "a_b_c_d", "_b_c", "a\"_b_c"] {
            assert_eq!(pod_entry(entry), None, "{entry}");
        }
        for entry in ["a_b_c-9b.log.1", "a_b-9b.log", "a_b_-9b.log", "a_b_c.log"] {
            assert_eq!(container_entry(entry), None, "{entry}");
        }
    }
}
