//! One job, from its start to its verdict.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use chrono::Utc;

use super::child::{self, Child};
use super::folder::Folder;
use super::heartbeat::Heartbeat;
use super::kill_counters::KillBaseline;
use super::{failures, lists};
use crate::client::reporter::client::{Client, SendError};
use crate::diagnose::job::seen_by_launcher;
use crate::model::job::{JobExit, JobVerdict};
use crate::model::text;
use crate::view;

/// The agent may wait two seconds for the kernel's line.
const AGENT_TIMEOUT: Duration = Duration::from_secs(5);
const QUERY: [(&str, &str); 1] = [("source", "run")];
/// The kernel gives the first PID namespace this inode on every machine.
const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

pub(crate) struct Job<'a> {
    pub program: &'a OsStr,
    pub arguments: &'a [OsString],
    /// The Python module's settings.
    pub environment: Vec<(&'static str, OsString)>,
    pub agent: &'a dyn Fn() -> Client,
    pub procfs: &'a Path,
    pub sysfs: &'a Path,
    /// Print a message if there is no agent.
    pub debug: bool,
}

pub(crate) struct Ended {
    pub status: ExitStatus,
    pub exit: JobExit,
    /// `None` for a job that succeeded.
    pub verdict: Option<JobVerdict>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum LaunchError {
    #[error("cannot catch signals: {0}")]
    Signals(io::Error),
    #[error(transparent)]
    Spawn(io::Error),
    #[error("cannot wait for the job: {0}")]
    Wait(io::Error),
}

impl Job<'_> {
    pub fn run(mut self) -> Result<Ended, LaunchError> {
        let signals = child::catch_signals().map_err(LaunchError::Signals)?;
        let folder = Folder::create()
            .inspect_err(|error| {
                print_message(format!(
                    "the job runs unwatched: no temporary folder: {error}"
                ))
            })
            .ok();
        self.environment
            .extend(folder.iter().flat_map(Folder::environment));
        let counters = KillBaseline::start(self.procfs, self.sysfs);
        let started = Instant::now();
        let child = Child::spawn(self.program, self.arguments, &self.environment)
            .map_err(LaunchError::Spawn)?;

        let at_start = JobExit {
            id: Some(uuid::Uuid::new_v4().simple().to_string()),
            executable: Path::new(self.program)
                .file_name()
                .map(|name| name.to_string_lossy().into_owned()),
            pid: Some(child.pid()),
            sender_pid: Some(std::process::id()),
            host_pids: fs::metadata("/proc/self/ns/pid")
                .is_ok_and(|ns| ns.ino() == HOST_PID_NAMESPACE),
            ..JobExit::default()
        };
        let path = folder.as_ref().map(|folder| folder.path.clone());
        let job_now = move || JobExit {
            timestamp: Utc::now(),
            duration_seconds: started.elapsed().as_secs_f64(),
            pids: path.as_deref().map(lists::pids).unwrap_or_default(),
            gpus: path.as_deref().map(lists::gpus).unwrap_or_default(),
            ..at_start.clone()
        };
        let heartbeat = Heartbeat::start((self.agent)(), &QUERY, job_now.clone());
        let status = child.wait(signals).map_err(LaunchError::Wait)?;
        drop(heartbeat);

        let mut exit = JobExit {
            exit_code: status.code(),
            signal: status.signal(),
            ..job_now()
        };
        if exit.failed() {
            let failures = folder.as_ref().map(|folder| failures::read(&folder.path));
            exit.finding = seen_by_launcher(&exit, failures.unwrap_or_default(), counters.kills())
                .as_ref()
                .map(view::job::verdict);
        }
        drop(folder);
        let verdict = self.report(&exit).or_else(|| exit.finding.clone());
        Ok(Ended {
            status,
            exit,
            verdict,
        })
    }

    /// Returns the agent's verdict, which can name what the kernel or the driver did.
    fn report(&self, exit: &JobExit) -> Option<JobVerdict> {
        let body = serde_json::to_vec(exit).ok()?;
        match (self.agent)().post("/v1/jobs", &QUERY, &body, AGENT_TIMEOUT) {
            Ok(reply) => serde_json::from_value(reply["findings"][0].clone()).ok(),
            Err(SendError::NoAgent { .. }) if !self.debug => None,
            Err(error) => {
                print_message(format!("the job's end is not reported: {error}"));
                None
            }
        }
    }
}

/// Writes one line to the standard error that `run` shares with the job.
pub(crate) fn print_message(message: impl Display) {
    let line = text::one_line(&message.to_string(), 2048);
    let _ = writeln!(io::stderr(), "vramscope: {line}");
}
