//! Waits until any process on the node is killed for lack of memory.
//!
//! Under cgroup v2 every kill counts in one of the few top-level cgroups, and the kernel signals a
//! change of their `memory.events`. Under v1 only the host's count changes. It is read each second.

use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::inotify::WatchFlags;

use crate::source::SourceConfig;
use crate::source::file_watcher::FileWatcher;
use crate::source::workload::cgroup_files::{self, EVENTS_FILE, Hierarchy, read_oom_kills};

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// Limits the cost while a cgroup reclaims memory at its limit, which changes `memory.events` too.
const PAUSE_AFTER_CHANGE: Duration = Duration::from_millis(25);

/// Calls `on_change` at once, and then whenever a count of kills has changed.
pub(super) fn watch(config: &SourceConfig, on_change: impl Fn()) -> ! {
    let mut watcher = FileWatcher::default();
    let mut watched_files = Vec::new();
    let mut last_counts = Vec::new();
    loop {
        let next_refresh = Instant::now() + REFRESH_INTERVAL;
        let host_kills = read_oom_kills(&config.procfs.join("vmstat"));
        let top_level = Hierarchy::at(&cgroup_files::mount(config)).top_level();
        let files: Vec<_> = top_level.map(|folder| folder.join(EVENTS_FILE)).collect();
        if files != watched_files {
            // Replacing the watcher drops the watches of removed cgroups.
            watcher = FileWatcher::default();
            watched_files = files;
        }
        // Watch each file again: its cgroup may have been recreated or have gained the controller.
        for file in &watched_files {
            watcher.watch(file, WatchFlags::MODIFY);
        }
        // Without inotify, this reads the files once for each refresh.
        while Instant::now() < next_refresh {
            let in_cgroups = watched_files.iter().map(|file| read_oom_kills(file));
            let counts: Vec<_> = in_cgroups.chain([host_kills]).collect();
            if counts != last_counts {
                last_counts = counts;
                on_change();
            } else if watcher.wait(next_refresh.saturating_duration_since(Instant::now())) {
                thread::sleep(PAUSE_AFTER_CHANGE);
            }
        }
    }
}
