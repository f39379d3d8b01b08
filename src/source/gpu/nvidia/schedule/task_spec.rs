//! What the scheduler needs to know about a kind of reading.

use super::budget::Urgency;

#[derive(Debug, Clone, Copy)]
pub struct TaskSpec {
    /// The usual period, in intervals.
    pub rounds: u32,
    pub urgency: Urgency,
    pub exclusive: Option<ExclusiveCall>,
}

/// These have given wrong answers when they overlapped, even on different GPUs, whatever `nvml.h` says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExclusiveCall {
    Fields,
    Gpm,
}
