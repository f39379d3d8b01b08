//! The messages between the agent and its child. Both are the same binary, so the format has no
//! version.

use std::io;
use std::time::Duration;

use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};

use crate::model::gpu::{
    GpuDetails, GpuIdentity, Mig, PciAddress, ProcessUsage, Profile, Readings,
};

/// A child's first argument. The paths of the library and of sysfs follow, and need not be UTF-8.
pub(super) const CHILD_FLAG: &str = "--nvml-child";

/// The only message from the agent to the child.
#[derive(Serialize, Deserialize)]
pub(super) struct ChildConfig {
    pub agent_pid: u32,
    pub interval: Duration,
    /// The GPUs to read. They start one at a time, so that a crash can be traced to one of them.
    /// `None` starts all GPUs at once.
    pub only: Option<Vec<u32>>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum ChildMessage {
    /// The library cannot be loaded or started. The child then exits.
    Unavailable(DriverError),
    /// A slot for each GPU index, with the PCI address that the GPU is expected to have.
    Opened(Vec<Option<PciAddress>>),
    /// Comes before the GPU's first sample.
    Identified(GpuIdentity),
    /// The result of one interval for the GPU with this index.
    Round(u32, RoundResult),
    Xid {
        index: u32,
        xid: u32,
    },
    /// The driver or its GPUs have changed, which only a new process can see. The child then exits.
    Outdated,
}

#[derive(Serialize, Deserialize)]
pub(super) enum RoundResult {
    Sampled(Box<NvmlSample>),
    /// The GPU is idle and was not called, so that it can suspend.
    SkippedIdle,
    Asleep,
    Failed(DriverError),
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct NvmlSample {
    pub readings: Expiring<Readings>,
    /// This and `details` are `None` in a round in which they were not due.
    pub usage: Option<Expiring<UsageSample>>,
    pub details: Option<Expiring<GpuDetails>>,
    pub xids_watched: bool,
    pub implausible: u64,
    /// Each reading's name and why it is missing. `None` if the list is the same as in the previous sample.
    pub missing_readings: Option<Vec<(String, MissingReason)>>,
}

impl NvmlSample {
    /// Whether the round was so slow that its readings could expire before the next ones arrive.
    pub fn is_late(&self) -> bool {
        self.readings.valid_for < Duration::from_millis(500)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Expiring<T> {
    pub value: T,
    /// The rest of the value's lifetime. A later call that hung may have used up all of it.
    pub valid_for: Duration,
}

impl<T> Expiring<T> {
    pub fn new(value: T, valid_for: Duration) -> Self {
        Self { value, valid_for }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct UsageSample {
    pub processes: Option<ListedProcesses>,
    pub mig: Option<Mig>,
    pub profile: Option<Profile>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ListedProcesses {
    pub usages: Vec<ProcessUsage>,
    /// Every process list that the GPU has was read.
    pub complete: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum MissingReason {
    Unsupported,
    Implausible,
    Failed(DriverError),
}

/// The driver's errors. Those that have the same remedy share a variant.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error,
)]
pub(super) enum DriverError {
    #[error("{0}")]
    NoLibrary(String),
    #[error("the kernel driver is not loaded")]
    DriverNotLoaded,
    #[error("driver and library version mismatch")]
    VersionMismatch,
    #[error("no permission")]
    NoPermission,
    #[error("it has fallen off the bus or cannot be reached")]
    Lost,
    #[error("it needs a reset")]
    ResetRequired,
    #[error("the driver gives an unknown error")]
    Unknown,
    #[error("{0}")]
    Other(String),
}

impl From<NvmlError> for DriverError {
    fn from(error: NvmlError) -> Self {
        match error {
            NvmlError::DriverNotLoaded => Self::DriverNotLoaded,
            NvmlError::LibRmVersionMismatch => Self::VersionMismatch,
            NvmlError::NoPermission | NvmlError::OperatingSystem => Self::NoPermission,
            NvmlError::GpuLost => Self::Lost,
            NvmlError::ResetRequired => Self::ResetRequired,
            NvmlError::Unknown => Self::Unknown,
            NvmlError::UnexpectedVariant(code) => Self::Other(format!("NVML error {code}")),
            other => Self::Other(other.to_string()),
        }
    }
}

impl ChildMessage {
    /// The message in COBS framing: it ends with a zero byte, and has no other.
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        postcard::to_stdvec_cobs(self).map_err(io::Error::other)
    }

    /// Removes the complete messages from the start of `received`.
    pub fn take_complete(received: &mut Vec<u8>) -> io::Result<Vec<Self>> {
        let length = memchr::memrchr(0, received).map_or(0, |last| last + 1);
        let frames = received[..length].split_inclusive_mut(|&byte| byte == 0);
        let messages: Result<_, _> = frames.map(postcard::from_bytes_cobs).collect();
        received.drain(..length);
        messages.map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_taken_only_once_it_is_whole() {
        let frame = ChildMessage::Xid { index: 0, xid: 79 }.encode().unwrap();
        for cut in 0..frame.len() {
            let mut received = [&frame, &frame[..cut]].concat();
            let taken = ChildMessage::take_complete(&mut received).unwrap();
            assert!(matches!(taken[..], [ChildMessage::Xid { xid: 79, .. }]));
            assert_eq!(received, frame[..cut]);
        }
    }

    #[test]
    fn text_is_not_mistaken_for_a_message() {
        let mut received = b"WARNING: a stub library\0".to_vec();
        assert!(ChildMessage::take_complete(&mut received).is_err());
    }
}
