//! When to start a probe, and when to give up on one.
//!
//! A probe is a short-lived child that tries the GPUs that the main child cannot read. Only a new
//! process recovers from a call that never returns, or from a handle that has become invalid.

use std::time::{Duration, Instant};

use crate::source::gpu::nvidia::protocol::{ChildMessage, GpuReport};
use crate::source::gpu::nvidia::schedule::START_TIMEOUT;

/// The main child gets this long to recover by itself before the first probe.
const FIRST_DELAY: Duration = Duration::from_secs(2);
/// The shortest time from the start of one probe to that of the next.
const INTERVAL: Duration = Duration::from_secs(5);
/// The same if every GPU answers, and only one of its readings does not return.
const INTERVAL_FOR_READINGS: Duration = Duration::from_secs(120);
/// How long a GPU gets to answer once NVML has started. Attaching one can take over 4 s.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(7);
/// One probe in this many gives a GPU as long as a starting driver gets.
const PATIENT_PROBE: u32 = 10;

/// A GPU's index, and whether it is down. If it is not, one of its readings is stuck.
pub(super) type Target = (u32, bool);

pub(super) struct Prober {
    running: Option<Probe>,
    next_start: Instant,
    started_in_a_row: u32,
}

struct Probe {
    /// The GPUs that have not failed it yet.
    pending: Vec<Target>,
    deadline: Instant,
}

#[derive(PartialEq, Eq)]
pub(super) enum Verdict {
    /// A new main child would do better than the current one.
    Answered,
    Failed,
}

impl Prober {
    pub fn new(now: Instant) -> Self {
        Self {
            running: None,
            next_start: now,
            started_in_a_row: 0,
        }
    }

    pub fn next_deadline(&self) -> Instant {
        self.running
            .as_ref()
            .map_or(self.next_start, |it| it.deadline)
    }

    pub fn has_timed_out(&self, now: Instant) -> bool {
        self.running.as_ref().is_some_and(|it| now >= it.deadline)
    }

    /// Returns whether a probe was running.
    pub fn stop(&mut self) -> bool {
        self.running.take().is_some()
    }

    pub fn note_not_needed(&mut self, now: Instant) {
        self.next_start = self.next_start.clamp(now + FIRST_DELAY, now + INTERVAL);
        self.started_in_a_row = 0;
    }

    /// The GPUs that a new probe is to try, if one is due.
    pub fn start_if_due(&mut self, mut targets: Vec<Target>, now: Instant) -> Option<Vec<u32>> {
        if self.running.is_some() || now < self.next_start {
            return None;
        }
        let is_any_down = targets.iter().any(|&(_, is_down)| is_down);
        self.next_start = now
            + if is_any_down {
                INTERVAL
            } else {
                INTERVAL_FOR_READINGS
            };
        self.started_in_a_row += 1;
        // A GPU that crashes the probe must not always come before the others.
        fastrand::shuffle(&mut targets);
        let indices = targets.iter().map(|&(index, _)| index).collect();
        self.running = Some(Probe {
            pending: targets,
            deadline: now + START_TIMEOUT,
        });
        Some(indices)
    }

    pub fn received(&mut self, message: &ChildMessage, now: Instant) -> Option<Verdict> {
        let probe = self.running.as_mut()?;
        match message {
            ChildMessage::Opened(_) | ChildMessage::Identified(_) => {
                let is_patient = self.started_in_a_row.is_multiple_of(PATIENT_PROBE);
                probe.deadline = now
                    + if is_patient {
                        START_TIMEOUT
                    } else {
                        ANSWER_TIMEOUT
                    };
            }
            ChildMessage::Report(report) => {
                for (index, gpu) in &report.gpus {
                    let was_down = probe.pending.contains(&(*index, true));
                    match gpu {
                        GpuReport::Down(_) | GpuReport::Refused(_) => {
                            probe.pending.retain(|(other, _)| other != index);
                        }
                        _ if was_down => return Some(Verdict::Answered),
                        _ if report.is_complete => return Some(Verdict::Answered),
                        _ => {}
                    }
                }
            }
            _ => {}
        }
        probe.pending.is_empty().then_some(Verdict::Failed)
    }
}
