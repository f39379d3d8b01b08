//! Removes the folders of runs that were killed before they could remove their own.
//!
//! Each run holds a lock on a file in its folder, which the kernel releases however the run ends.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub(crate) const PREFIX: &str = "vramscope-run-";
/// A crowded temporary folder must not delay the job's start.
const MAX_ENTRIES: usize = 10_000;

/// The folder counts as in use while the returned file is open.
pub(crate) fn mark_in_use(folder: &Path) -> io::Result<File> {
    // Name the file only after locking it, or another run could remove the folder in between.
    let file = tempfile::NamedTempFile::new_in(folder)?;
    file.as_file().try_lock()?;
    Ok(file.persist(folder.join(lock_name()?))?)
}

/// Removes only this user's folders that have a lock file. Older versions of `run` make none.
pub(crate) fn remove_from(parent: &Path) {
    let (Ok(lock_name), Ok(entries)) = (lock_name(), fs::read_dir(parent)) else {
        return;
    };
    let user = rustix::process::geteuid().as_raw();
    for entry in entries.take(MAX_ENTRIES).flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && (entry.metadata()).is_ok_and(|found| found.is_dir() && found.uid() == user);
        let lock = || {
            File::options()
                .write(true)
                .open(entry.path().join(&lock_name))
        };
        if is_ours && lock().is_ok_and(|lock| lock.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// The name has the boot id, because another machine's lock may not show on a shared file system.
fn lock_name() -> io::Result<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    Ok(format!("{}.lock", boot.trim()))
}
