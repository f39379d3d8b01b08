//! Events as lines on standard output. A thread of its own writes them, since a write can block.

use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::error::Unavailable;
use super::queue::{Batch, EventQueue, WriterState, count_lines};
use crate::model::delivery::DropReason;
use crate::model::event::Event;
use crate::model::pushed::Owner;
use crate::sync::Lock;

const MAX_QUEUED_PRODUCER_BYTES: usize = 2 << 20;
const MAX_QUEUED_AGENT_BYTES: usize = 256 << 10;
/// A write that has made no progress for this long is blocked.
const BLOCKED_AFTER: Duration = Duration::from_secs(2);
/// Small enough that a slow reader shows progress.
const CHUNK_BYTES: usize = 16 << 10;

pub(super) fn start() -> io::Result<Arc<EventQueue>> {
    let queue = EventQueue::new(MAX_QUEUED_PRODUCER_BYTES, MAX_QUEUED_AGENT_BYTES);
    let mut writer = StdoutWriter {
        queue: Arc::clone(&queue),
        is_mid_line: false,
    };
    let thread = thread::Builder::new().name("events".into());
    thread.spawn(move || writer.run())?;
    Ok(queue)
}

pub(super) async fn submit(
    queue: &EventQueue,
    owner: &Owner,
    events: impl IntoIterator<Item = Event>,
) -> Result<(), Unavailable> {
    // Check before encoding, because the lines can be several times the request's size.
    if is_blocked(queue) || queue.state.locked().producer_bytes.used >= MAX_QUEUED_PRODUCER_BYTES {
        return Err(Unavailable::StdoutBlocked);
    }
    let (batch, reply) = Batch::from_producer(owner, events);
    {
        let count = batch.count;
        let mut state = queue.state.locked();
        if !state.push(batch) {
            return Err(Unavailable::StdoutBlocked);
        }
        state.counts.accept(count);
    }
    queue.changed.notify_all();
    match tokio::time::timeout(BLOCKED_AFTER, reply).await {
        Ok(Ok(result)) => result,
        // The queued lines will still be written, so a retry would duplicate them.
        _ => Ok(()),
    }
}

pub(super) fn is_blocked(queue: &EventQueue) -> bool {
    let writer = &queue.state.locked().writer;
    matches!(writer, WriterState::Busy(since) if since.elapsed() >= BLOCKED_AFTER)
}

struct StdoutWriter {
    queue: Arc<EventQueue>,
    is_mid_line: bool,
}

impl StdoutWriter {
    fn run(&mut self) {
        let mut was_failing = false;
        loop {
            // A batch stays in the queue, and counts toward its limit, until it is written.
            let mut unwritten = self.queue.wait_for_batches().batches[0].lines.clone();
            let result = self.write(&mut unwritten);
            self.finish_batch(count_lines(&unwritten), result);
            if let Err(errno) = result
                && !was_failing
            {
                log::warn!("cannot write events to standard output: {errno}");
            }
            was_failing = result.is_err();
        }
    }

    fn finish_batch(&self, lost: u64, result: Result<(), Errno>) {
        let mut state = self.queue.state.locked();
        state.writer = WriterState::Idle;
        if let Some(batch) = state.pop() {
            state.counts.deliver(batch.count - lost);
            state.counts.drop_queued(lost, DropReason::WriteFailed);
            batch.reply(result.map_err(Unavailable::StdoutFailed));
        }
    }

    fn write(&mut self, unwritten: &mut Bytes) -> Result<(), Errno> {
        // End the line that a failed write left unfinished, or it would corrupt the next one.
        if self.is_mid_line {
            self.write_some(b"\n")?;
            self.is_mid_line = false;
        }
        while !unwritten.is_empty() {
            let written = self.write_some(&unwritten[..unwritten.len().min(CHUNK_BYTES)])?;
            self.is_mid_line = !unwritten.split_to(written).ends_with(b"\n");
        }
        Ok(())
    }

    /// Bypasses `std::io::stdout`, whose lock a blocked write would hold.
    fn write_some(&self, bytes: &[u8]) -> Result<usize, Errno> {
        self.queue.state.locked().writer = WriterState::Busy(Instant::now());
        let stdout = rustix::stdio::stdout();
        loop {
            match rustix::io::write(stdout, bytes) {
                Ok(0) => return Err(Errno::IO),
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&stdout, PollFlags::OUT)], None)),
                result => return result,
            }
        }
    }
}
