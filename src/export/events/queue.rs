//! The bounded queue of events that wait in memory for the spool or for standard output.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::error::Unavailable;
use super::sender::SenderId;
use crate::model::delivery::{DropReason, EventCounts};
use crate::sync::Lock;

/// Resolves once a producer's batch is written or refused.
pub(super) type PendingReply = oneshot::Receiver<Result<(), Unavailable>>;

/// What becomes of a producer's events that cannot be kept.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IfUnavailable {
    /// The producer is told, and may send them again.
    Refuse,
    /// The producer gets its answer anyway, so they count as accepted and dropped.
    Drop,
}

/// Events that are accepted or refused together.
pub(super) struct Batch {
    pub sender: SenderId,
    /// One line of JSON for each event.
    pub lines: Bytes,
    pub count: u64,
    /// How many of the bytes are on standard output.
    pub written: usize,
    if_unavailable: IfUnavailable,
    /// `None` for the agent's own events, since nobody waits for those.
    reply: Option<oneshot::Sender<Result<(), Unavailable>>>,
}

impl Batch {
    pub fn from_producer(
        sender: SenderId,
        lines: Vec<u8>,
        if_unavailable: IfUnavailable,
    ) -> (Self, PendingReply) {
        let (reply, pending_reply) = oneshot::channel();
        let batch = Self {
            sender,
            count: count_lines(&lines),
            lines: lines.into(),
            written: 0,
            if_unavailable,
            reply: Some(reply),
        };
        (batch, pending_reply)
    }

    pub fn is_from_producer(&self) -> bool {
        self.reply.is_some()
    }

    /// Answers the producer, if one is still waiting.
    pub fn reply(self, result: Result<(), Unavailable>) {
        if let Some(reply) = self.reply {
            let _ = reply.send(result);
        }
    }

    /// Gives up on a batch that was not written, and counts it unless it may be sent again.
    pub fn refuse(self, cause: Unavailable, counts: &mut EventCounts) {
        if self.if_unavailable == IfUnavailable::Drop {
            // The agent's own events were counted when they were queued.
            if self.is_from_producer() {
                counts.accept(self.count);
            }
            counts.drop_queued(self.count, cause.drop_reason());
        }
        self.reply(Err(cause));
    }
}

pub(super) fn count_lines(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}

#[derive(Default)]
pub(crate) struct EventQueue {
    pub(super) state: Mutex<QueueState>,
    pub changed: Condvar,
}

/// Producers and the agent have separate limits, so producers cannot crowd out the agent.
#[derive(Default)]
pub(super) struct QueueState {
    /// Oldest first.
    pub batches: VecDeque<Batch>,
    pub producer_bytes: ByteLimit,
    agent_bytes: ByteLimit,
    pub writer: WriterState,
    pub counts: EventCounts,
}

#[derive(Default)]
pub(super) struct ByteLimit {
    pub used: usize,
    max: usize,
}

/// The state of the one thread that takes batches from the queue.
#[derive(Default)]
pub(super) enum WriterState {
    #[default]
    Starting,
    Idle,
    /// With the time of its last progress.
    Busy(Instant),
    /// The spool cannot be written, for this reason.
    Failed(String),
}

impl EventQueue {
    pub fn new(max_producer_bytes: usize, max_agent_bytes: usize) -> Arc<Self> {
        let queue = Arc::<Self>::default();
        queue.state.locked().producer_bytes.max = max_producer_bytes;
        queue.state.locked().agent_bytes.max = max_agent_bytes;
        queue
    }

    /// Queues one of the agent's own events. It counts as accepted even while the disk fails.
    pub fn emit(&self, line: Vec<u8>) {
        let batch = Batch {
            sender: SenderId::agent(),
            lines: line.into(),
            count: 1,
            written: 0,
            if_unavailable: IfUnavailable::Drop,
            reply: None,
        };
        let mut state = self.state.locked();
        state.counts.accept(1);
        if state.push(batch).is_err() {
            state.counts.drop_queued(1, DropReason::Full);
        }
        drop(state);
        self.changed.notify_all();
    }

    /// Blocks the writer until the queue has a batch.
    pub(super) fn wait_for_batches(&self) -> MutexGuard<'_, QueueState> {
        let mut state = self.state.locked();
        state.writer = WriterState::Idle;
        self.changed.notify_all();
        let woken = self
            .changed
            .wait_while(state, |state| state.batches.is_empty());
        let mut state = woken.unwrap_or_else(PoisonError::into_inner);
        state.writer = WriterState::Busy(Instant::now());
        state
    }

    /// Waits until the writer has written every batch, or has failed.
    pub fn flush(&self, deadline: Instant) {
        let timeout = deadline.saturating_duration_since(Instant::now());
        let has_work = |state: &mut QueueState| match state.writer {
            WriterState::Starting | WriterState::Busy(_) => true,
            WriterState::Idle => !state.batches.is_empty(),
            WriterState::Failed(_) => false,
        };
        let state = self.state.locked();
        drop(self.changed.wait_timeout_while(state, timeout, has_work));
    }
}

impl QueueState {
    /// Returns the batch if it does not fit. An empty queue accepts a batch of any size.
    pub fn push(&mut self, batch: Batch) -> Result<(), Batch> {
        let limit = self.limit_of(&batch);
        if limit.used > 0 && limit.used + batch.lines.len() > limit.max {
            return Err(batch);
        }
        limit.used += batch.lines.len();
        self.batches.push_back(batch);
        Ok(())
    }

    /// Moves a sender's batches behind all others, and keeps their order.
    pub fn move_to_back(&mut self, sender: &SenderId) {
        let batches = self.batches.make_contiguous();
        batches.sort_by_key(|batch| batch.sender == *sender);
    }

    pub fn pop(&mut self) -> Option<Batch> {
        let batch = self.batches.pop_front()?;
        self.limit_of(&batch).used -= batch.lines.len();
        Some(batch)
    }

    fn limit_of(&mut self, batch: &Batch) -> &mut ByteLimit {
        if batch.is_from_producer() {
            &mut self.producer_bytes
        } else {
            &mut self.agent_bytes
        }
    }
}
