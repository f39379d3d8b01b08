//! The on-disk queue of events for the OTLP receiver. `docs/delivery.md` describes the format.
//!
//! An event passes through three states:
//!
//! 1. **Queued** in memory. A crash loses it, but no producer has been acknowledged for it. The
//!    agent's own events stay in this state while the disk fails.
//! 2. **Synced.** The writer thread has numbered it, appended it to the newest segment file and
//!    synced that file. Only now does its producer get a 202, and can the reader see it.
//! 3. **Done.** The receiver has accepted or rejected it, and the cursor has moved past it. A
//!    segment is deleted once it is closed and all of its events are done.
//!
//! Invariants:
//!
//! - Numbers are consecutive, so the missing ones are an exact count of the damaged entries.
//! - The cursor file is not synced. A crash can repeat events, but cannot lose a synced one.
//! - A segment is never appended to after a failed write or a restart, so an incomplete entry can
//!   only be at the end of a segment.
//! - No synced event is deleted to free space. A sender over its quota is refused instead.

mod folder;
mod line;
mod open_segment;
mod quota;
mod reader;
mod recovery;
mod state;
#[cfg(test)]
mod tests;
mod writer;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::folder::OpenError;
pub(super) use self::reader::{SpoolEntry, SpoolReader};
pub(super) use self::state::Spool;
use self::writer::SpoolWriter;
use super::error::Unavailable;
use super::queue::{Batch, WriterState};
use crate::model::delivery::SpoolUse;
use crate::model::event::Event;
use crate::model::pushed::Owner;
use crate::sync::Lock;

const SYNC_TIMEOUT: Duration = Duration::from_secs(20);

impl Spool {
    pub fn start(path: &Path, max_bytes: u64) -> io::Result<Arc<Self>> {
        let spool = Self::new(path, max_bytes);
        // The writer logs and retries every other error.
        let lock = match spool.folder.lock() {
            Err(error @ OpenError::InUse) => {
                return Err(io::Error::other(format!("{}: {error}", path.display())));
            }
            lock => lock.ok(),
        };
        let writer = SpoolWriter::new(&spool, lock);
        let thread = std::thread::Builder::new().name("spool".into());
        thread.spawn(move || writer.run())?;
        Ok(spool)
    }

    pub async fn submit(
        &self,
        owner: &Owner,
        events: impl IntoIterator<Item = Event>,
    ) -> Result<(), Unavailable> {
        let (batch, reply) = Batch::from_producer(owner, events);
        self.enqueue(batch)?;
        match tokio::time::timeout(SYNC_TIMEOUT, reply).await {
            Ok(Ok(result)) => result,
            _ => Err(Unavailable::SlowDisk),
        }
    }

    fn enqueue(&self, batch: Batch) -> Result<(), Unavailable> {
        let mut queue = self.queue.state.locked();
        if let WriterState::Failed(error) = &queue.writer {
            return Err(Unavailable::Unwritable(error.clone()));
        }
        if !queue.push(batch) {
            return Err(Unavailable::SlowDisk);
        }
        drop(queue);
        self.queue.changed.notify_all();
        Ok(())
    }

    /// `None` until the first attempt to open the folder has ended.
    pub fn usage(&self) -> Option<SpoolUse> {
        let has_failed = matches!(self.queue.state.locked().writer, WriterState::Failed(_));
        let state = self.state.locked();
        (state.is_recovered || has_failed).then(|| SpoolUse {
            bytes: state.is_recovered.then_some(state.usage.bytes),
            limit_bytes: self.max_bytes,
            writable: !has_failed,
        })
    }

    /// Waits until every queued event is synced, or until the disk fails.
    pub fn flush(&self, deadline: Instant) {
        self.queue.flush(deadline);
        let state = self.queue.state.locked();
        let unwritten: u64 = state.batches.iter().map(|batch| batch.count).sum();
        drop(state);
        if unwritten > 0 {
            log::warn!("{unwritten} events could not be written to the spool and are lost");
        }
    }
}
