//! Sends the job's end to the agent, and waits for an agent that is restarting.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use chrono::Utc;

use crate::client::reporter::client::{Client, SendError};
use crate::client::reporter::socket;
use crate::model::job::{JobExit, JobVerdict};
use crate::model::usage::JobUsage;

pub(super) const QUERY: [(&str, &str); 1] = [("source", "run")];
/// Twice the `RestartSec` of the systemd unit.
const RESTART_WAIT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// An agent that was last seen longer ago is not restarting. This is two heartbeats.
const SEEN_LATELY: Duration = Duration::from_secs(30);
/// The agent refuses a record that states a longer delay.
const MAX_DELAY: Duration = Duration::from_secs(60);

pub(super) struct Report {
    pub agent: Client,
    pub exit: JobExit,
    pub ended: Instant,
    /// When a heartbeat last reached the agent.
    pub agent_reached: Option<Instant>,
    pub may_wait: bool,
}

pub(super) struct Answer {
    /// It can name what the kernel or the driver did.
    pub verdict: Option<JobVerdict>,
    pub usage: Option<JobUsage>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ReportError {
    /// Nothing suggests that there should be one.
    #[error("the job's end is not reported: {0}")]
    NoAgent(SendError),
    #[error("the job's end is not reported: {0}")]
    Failed(SendError),
    #[error("the job's end may not be reported: the agent has not answered")]
    Unanswered,
}

impl Report {
    pub fn send(mut self) -> Result<Answer, ReportError> {
        let last_seen = self.agent_last_seen();
        let may_restart = self.may_wait && last_seen.is_some_and(|age| age <= SEEN_LATELY);
        let started = Instant::now();
        loop {
            let error = match self.post() {
                Ok(reply) => {
                    return Ok(Answer {
                        verdict: serde_json::from_value(reply["findings"][0].clone()).ok(),
                        usage: serde_json::from_value(reply["usage"][0].clone()).ok(),
                    });
                }
                Err(error) => error,
            };
            let is_down = match &error {
                // The agent has the request, and still takes it when it goes on.
                SendError::NoAnswer(cause) if is_timeout(cause.kind()) => {
                    return Err(ReportError::Unanswered);
                }
                SendError::NoAgent { .. } if !self.expects_agent() && !may_restart => {
                    return Err(ReportError::NoAgent(error));
                }
                SendError::NoAgent { cause, .. } | SendError::NoAnswer(cause) => {
                    !is_timeout(cause.kind())
                }
                _ => false,
            };
            if !is_down || !may_restart || started.elapsed() >= RESTART_WAIT {
                return Err(ReportError::Failed(error));
            }
            thread::sleep(RETRY_PAUSE);
            self.exit.delay_seconds = Some(delay_since(self.ended));
        }
    }

    fn post(&self) -> Result<serde_json::Value, SendError> {
        // The agent waits for the kernel's line: 2 s after a kill, and 0.3 s after another failure.
        let seconds = match &self.exit {
            exit if exit.was_killed() => 5,
            exit if exit.failed() => 2,
            _ => 1,
        };
        let body = serde_json::to_vec(&self.exit)?;
        (self.agent).post("/v1/jobs", &QUERY, &body, Duration::from_secs(seconds))
    }

    /// An agent that crashes leaves its socket behind, beside its lock file.
    fn expects_agent(&self) -> bool {
        let is_left = |path: &PathBuf| path.exists() && socket::lock_path(path).exists();
        self.agent_reached.is_some()
            || matches!(self.agent, Client::Tcp { .. })
            || self.sockets().iter().any(is_left)
    }

    /// The socket's lock file changes when the agent stops, and when its unit cleans up after a crash.
    fn agent_last_seen(&self) -> Option<Duration> {
        let lock_age = |socket: PathBuf| {
            let changed = fs::metadata(socket::lock_path(&socket)).ok()?.ctime();
            Some(Duration::from_secs(
                Utc::now().timestamp().abs_diff(changed),
            ))
        };
        let locks = self.sockets().into_iter().filter_map(lock_age);
        locks.chain(self.agent_reached.map(|at| at.elapsed())).min()
    }

    fn sockets(&self) -> Vec<PathBuf> {
        match &self.agent {
            Client::DefaultSockets => (socket::private_paths())
                .filter(|path| socket::is_in_private_folder(path))
                .chain([socket::SHARED.into()])
                .collect(),
            Client::Socket(path) => vec![path.clone()],
            Client::Tcp { .. } => Vec::new(),
        }
    }
}

pub(super) fn delay_since(ended: Instant) -> f64 {
    ended.elapsed().min(MAX_DELAY).as_secs_f64()
}

fn is_timeout(error: ErrorKind) -> bool {
    matches!(error, ErrorKind::WouldBlock | ErrorKind::TimedOut)
}
