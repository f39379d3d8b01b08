//! Sends records to the agent from a background thread.

pub(crate) mod client;
pub(crate) mod socket;
mod worker;

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::{Arc, PoisonError};
use std::time::Duration;
use std::{io, process, thread};

use self::client::Client;
use self::worker::{ReporterState, SharedState, WatchedPool};
use crate::client::pool::Pool;
use crate::client::records::device::DeviceSnapshot;
use crate::client::records::report::DebuggingReport;
use crate::sync::Lock;

const MAX_QUEUED_REPORTS: usize = 64;
const MAX_NAME_BYTES: usize = 96;

/// Sends pools, device snapshots and reports to the agent from a background thread. Only
/// [`flush`](Self::flush) blocks. The reporter keeps retrying while there is no agent, and stops
/// when it is dropped.
///
/// ```no_run
/// # use std::sync::Arc;
/// # use vramscope::{Pool, Reporter};
/// let pool = Arc::new(Pool::new(0, 8 << 30));
/// let reporter = Reporter::start()?;
/// reporter.watch("kv-cache", &pool);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a reporter stops when it is dropped"]
pub struct Reporter {
    shared: Arc<SharedState>,
}

/// The queue of reports is full. The error holds the report that was not queued.
#[derive(Debug, thiserror::Error)]
#[error("{MAX_QUEUED_REPORTS} reports are already waiting for the agent")]
pub struct QueueFull(pub Box<DebuggingReport>);

impl Reporter {
    /// Finds the agent as every vramscope client does: by `VRAMSCOPE_INGEST_SOCKET`, by
    /// `VRAMSCOPE_INGEST_ADDRESS`, or at its default sockets.
    ///
    /// # Errors
    ///
    /// Only if the thread cannot be started. A missing agent is not an error.
    pub fn start() -> io::Result<Self> {
        Self::with_client(Client::from_env())
    }

    /// Sends to the agent at `socket`, ignoring the environment.
    ///
    /// # Errors
    ///
    /// As [`start`](Self::start).
    pub fn start_at(socket: impl Into<PathBuf>) -> io::Result<Self> {
        Self::with_client(Client::Socket(socket.into()))
    }

    fn with_client(client: Client) -> io::Result<Self> {
        let shared = Arc::new(SharedState::default());
        let for_worker = shared.clone();
        let source = unique_source("app");
        thread::Builder::new()
            .name("vramscope".into())
            .spawn(move || worker::run(&client, &source, &for_worker))?;
        Ok(Self { shared })
    }

    /// Sends `pool`'s figures every second, and its fragmentation every ten seconds, until the pool
    /// is dropped. Its `source` label is `name`, the process id and a random suffix.
    pub fn watch(&self, name: &str, pool: &Arc<Pool>) {
        let watched = WatchedPool {
            source: unique_source(name),
            pool: Arc::downgrade(pool),
            fragmentation_sent: None,
        };
        self.shared.update(|state| state.new_pools.push(watched));
    }

    /// Sends a snapshot once. It replaces an unsent one of the same device.
    pub fn send_device(&self, snapshot: DeviceSnapshot) {
        self.shared
            .update(|state| state.devices.insert(snapshot.device_id, snapshot));
    }

    /// Queues a report, which is retried until the agent accepts or rejects it.
    ///
    /// # Errors
    ///
    /// Returns the report if 64 are already queued.
    pub fn send_report(&self, report: DebuggingReport) -> Result<(), QueueFull> {
        self.shared.update(|state| {
            if state.reports.len() >= MAX_QUEUED_REPORTS {
                return Err(QueueFull(Box::new(report)));
            }
            state.reports.push_back(Arc::new(report));
            Ok(())
        })
    }

    /// Waits up to `timeout` for the queued reports. True if the agent has accepted every report
    /// since the previous flush. Call it before the process exits.
    pub fn flush(&self, timeout: Duration) -> bool {
        let state = self.shared.state.locked();
        let has_reports = |state: &mut ReporterState| !state.reports.is_empty();
        let waited = (self.shared.changed).wait_timeout_while(state, timeout, has_reports);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        !std::mem::take(&mut state.report_was_refused) && state.reports.is_empty()
    }

    /// Why the latest round of sending failed, if it did.
    pub fn last_error(&self) -> Option<String> {
        self.shared.state.locked().last_error.clone()
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.shared.update(|state| state.stopped = true);
    }
}

/// The random suffix is needed because containers reuse process ids, and pools may share a name.
fn unique_source(name: &str) -> String {
    let name = name[..name.floor_char_boundary(MAX_NAME_BYTES)].replace(char::is_control, "_");
    let suffix = RandomState::new().hash_one(()) & 0xff_ffff;
    format!("{name}-{}-{suffix:06x}", process::id())
}
