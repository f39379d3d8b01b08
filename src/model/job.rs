//! The end of a job.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::gpu::GpuId;
use super::oom::Explanation;

pub(crate) const MAX_PIDS: usize = 1024;
pub(crate) const MAX_GPUS: usize = 64;
const SIGINT: i32 = 2;
const SIGKILL: i32 = 9;
const SIGTERM: i32 = 15;

/// The record of `/v1/jobs`, which has either an exit code or a signal. A heartbeat has neither,
/// and is used as the job's end if the job vanishes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobExit {
    #[serde(deserialize_with = "crate::client::records::timestamp::required")]
    pub timestamp: DateTime<Utc>,
    /// The sender's name for the job, which ties its end to its heartbeats.
    pub id: Option<String>,
    pub duration_seconds: f64,
    /// How long after the job's end the record is sent, if that is not at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay_seconds: Option<f64>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// The executable's name, never the command line.
    pub executable: Option<String>,
    /// The job's first process. Every pid here is as the sender sees it.
    pub pid: Option<u32>,
    /// The job's other processes, as far as they are known.
    #[serde(default)]
    pub pids: Vec<u32>,
    /// The sender's pid, which shows whether sender and agent share a PID namespace.
    pub sender_pid: Option<u32>,
    /// The sender is in the host's PID namespace.
    #[serde(default)]
    pub host_pids: bool,
    /// The UUIDs of the GPUs that the job used.
    #[serde(default)]
    pub gpus: Vec<GpuId>,
    /// The agent is to count the job's use of GPUs, and return it when the job ends.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub summary: bool,
    /// The sender's own verdict on a failed job.
    pub finding: Option<JobVerdict>,
}

impl JobExit {
    pub fn failed(&self) -> bool {
        self.exit_code != Some(0)
    }

    /// Whether the job ended without anyone reporting how.
    pub fn vanished(&self) -> bool {
        self.exit_code.is_none() && self.signal.is_none()
    }

    /// Whether SIGKILL ended the job, or its exit code is how a shell or launcher reports SIGKILL.
    pub fn was_killed(&self) -> bool {
        self.first_process_was_killed()
            || matches!(self.exit_code, Some(code) if code == 128 + SIGKILL || code == 256 - SIGKILL)
    }

    /// Whether SIGINT or SIGTERM ended the job, as when a user or a scheduler stops it.
    pub fn was_stopped(&self) -> bool {
        matches!(self.signal, Some(SIGINT | SIGTERM))
    }

    pub fn first_process_was_killed(&self) -> bool {
        self.signal == Some(SIGKILL)
    }

    pub fn signal_name(&self) -> Option<String> {
        let signal = self.signal?;
        let name = signal_hook::low_level::signal_name(signal);
        Some(name.map_or_else(|| format!("signal {signal}"), str::to_owned))
    }
}

/// A verdict on a job, as `/v1/jobs` takes and returns it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobVerdict {
    #[serde(flatten)]
    pub explanation: Explanation,
    /// The cause is known to have hit this job, and did not only happen near its end.
    #[serde(default)]
    pub certain: bool,
    /// The largest holders at a failed allocation, in words, if the job was recorded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<String>,
}

/// How many OOM kills the kernel counted while a job ran.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum KillsDuringJob {
    /// Of processes in the job's cgroup, whichever limit was reached.
    InCgroup(u64),
    /// Of any process, because the cgroup's count cannot be read.
    OnHost(u64),
    Unknown,
}
