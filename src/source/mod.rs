//! Reading the machine. A source samples on its own thread and knows no metric name.
//!
//! `interface` has the trait that every source implements, and `list` has the sources.

mod file_watcher;
mod files;
pub(crate) mod gpu;
pub(crate) mod host;
mod interface;
mod kmsg;
pub(crate) mod list;
mod poller;
mod status;
pub(crate) mod workload;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use crate::model::skipped_readings::SkippedReadings;

/// Where the sources read, and how often. An empty path turns off the source that reads it.
#[derive(Debug, Clone, Default)]
pub(crate) struct SourceConfig {
    pub interval: Duration,
    pub nvml_library: PathBuf,
    pub skipped: SkippedReadings,
    pub procfs: PathBuf,
    pub sysfs: PathBuf,
    pub kmsg: PathBuf,
    pub pod_logs: PathBuf,
    pub container_logs: PathBuf,
    pub kubelet_socket: PathBuf,
    pub job_mapping: PathBuf,
}

/// Changes with each boot of the kernel.
pub(crate) fn boot_id(procfs: &Path) -> Option<String> {
    let id = files::text(procfs.join("sys/kernel/random/boot_id"));
    id.ok().filter(|id| !id.is_empty())
}

/// How long a sample stays valid: until the next one is due, and three seconds more.
pub(crate) fn sample_lifetime(interval: Duration) -> Duration {
    interval.saturating_add(Duration::from_secs(3))
}

fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let builder = thread::Builder::new().name(name.into());
    builder.spawn(work).map(drop)
}
