//! Waits for files to change, with inotify.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

/// Where inotify is unavailable, every wait lasts until its timeout.
#[derive(Default)]
pub(super) struct FileWatcher(Option<OwnedFd>);

impl FileWatcher {
    /// Returns whether changes will be signalled.
    pub fn watch(&mut self, path: &Path, changes: WatchFlags) -> bool {
        if self.0.is_none() {
            self.0 = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        (self.0.as_ref()).is_some_and(|events| inotify::add_watch(events, path, changes).is_ok())
    }

    /// Returns true as soon as a file may have changed, or false after `timeout`.
    pub fn wait(&self, timeout: Duration) -> bool {
        let (Some(events), Ok(limit)) = (&self.0, Timespec::try_from(timeout)) else {
            thread::sleep(timeout);
            return false;
        };
        let changed = poll(&mut [PollFd::new(events, PollFlags::IN)], Some(&limit)) != Ok(0);
        if changed {
            // Empty the queue. Callers do not need to know which file changed.
            let _ = rustix::io::read(events, &mut [0; 4096]);
        }
        changed
    }
}
