//! Waits until any process on the node is killed for lack of memory.
//!
//! Under cgroup v2 every kill counts in one of the few top-level cgroups, and the kernel signals a
//! change of their `memory.events`. Under v1 only the host's count changes. It is read each second.

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::inotify::WatchFlags;

use crate::source::file_watcher::FileWatcher;
use crate::source::poller::backup_interval;
use crate::source::workload::cgroup_files::{self, EVENTS_FILE, Hierarchy, read_oom_kills};
use crate::source::{SourceConfig, files};

/// How soon the watches are renewed after a change, and how often where changes are not signalled.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// Limits the cost while a cgroup reclaims memory at its limit, which changes `memory.events` too.
const PAUSE_AFTER_CHANGE: Duration = Duration::from_millis(25);

/// Calls `on_change` at once, and then whenever a count of kills has changed.
pub(super) fn watch(config: &SourceConfig, on_change: impl Fn()) -> ! {
    let mut watcher = FileWatcher::default();
    let mut watched_files = Vec::new();
    let mut last_counts = Vec::new();
    loop {
        let refreshed = Instant::now();
        let host_kills = read_oom_kills(&config.procfs.join("vmstat"));
        let hierarchy = Hierarchy::at(&cgroup_files::mount(config));
        let top_level = hierarchy.top_level();
        let files: Vec<_> = top_level.map(|folder| folder.join(EVENTS_FILE)).collect();
        if files != watched_files {
            // Replacing the watcher drops the watches of removed cgroups.
            watcher = FileWatcher::default();
            watched_files = files;
        }
        let is_signalled = !hierarchy.is_v1 && watch_all(&mut watcher, &hierarchy, &watched_files);
        let mut next_refresh = match is_signalled {
            true => refreshed + backup_interval(config.interval),
            false => refreshed + REFRESH_INTERVAL,
        };
        // Without inotify, this reads the files once for each refresh.
        while Instant::now() < next_refresh {
            let in_cgroups = watched_files.iter().map(|file| read_oom_kills(file));
            let counts: Vec<_> = in_cgroups.chain([host_kills]).collect();
            if counts != last_counts {
                last_counts = counts;
                on_change();
            } else if watcher.wait(next_refresh.saturating_duration_since(Instant::now())) {
                next_refresh = refreshed + REFRESH_INTERVAL;
                thread::sleep(PAUSE_AFTER_CHANGE);
            }
        }
    }
}

/// Returns whether all that exists is watched. Each file is watched again, because its cgroup may
/// have been recreated or have gained the controller. The root's watch signals both.
fn watch_all(watcher: &mut FileWatcher, hierarchy: &Hierarchy, event_files: &[PathBuf]) -> bool {
    let mut watch = |path, changes| watcher.watch(path, changes) || files::is_gone(path);
    let in_root = WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::MODIFY;
    let mut is_complete = watch(&hierarchy.memory, in_root);
    for file in event_files {
        is_complete &= watch(file, WatchFlags::MODIFY);
    }
    // A cgroup that was made while the watches were being set has none.
    is_complete && hierarchy.top_level().count() == event_files.len()
}
