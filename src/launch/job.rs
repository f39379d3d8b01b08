//! One job, from its start to its verdict.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Instant;

use chrono::Utc;

use super::child::Child;
use super::folder::Folder;
use super::heartbeat::Heartbeat;
use super::kill_counters::KillBaseline;
use super::nested::{self, OuterRun};
use super::output::Output;
use super::recordings::{RecordFolder, Recordings};
use super::report::{self, QUERY, Report, ReportError};
use super::signals::Signals;
use super::{failures, lists, unsent};
use crate::client::reporter::client::Client;
use crate::diagnose::conclusion::{Conclusion, conclude};
use crate::diagnose::job::seen_by_launcher;
use crate::model::job::{JobExit, JobVerdict};
use crate::model::text;
use crate::model::usage::JobUsage;
use crate::view;

/// The kernel gives the first PID namespace this inode on every machine.
const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

pub(crate) struct Job<'a> {
    pub program: &'a OsStr,
    pub arguments: &'a [OsString],
    /// The Python module's settings.
    pub environment: Vec<(&'static str, OsString)>,
    pub agent: Client,
    pub procfs: &'a Path,
    pub sysfs: &'a Path,
    /// Also read the output that goes to a pipe or a terminal.
    pub relays_output: bool,
    /// Where snapshots are saved, if the job is recorded.
    pub record_folder: Option<RecordFolder>,
    /// Have the agent count the job's use of GPUs.
    pub summary: bool,
    /// Say so if there is no agent.
    pub debug: bool,
}

pub(crate) struct Ended {
    pub status: ExitStatus,
    pub exit: JobExit,
    /// `None` for a job that succeeded.
    pub verdict: Option<JobVerdict>,
    /// The verdict is that of a `run` inside the job, which has printed it.
    pub is_nested_verdict: bool,
    /// A Python process loaded the module, or standard error was read.
    pub was_watched: bool,
    pub read_standard_error: bool,
    pub recordings: Recordings,
    pub usage: Option<JobUsage>,
    /// Why the agent may not have the job's end.
    pub unreported: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum LaunchError {
    #[error(transparent)]
    Spawn(io::Error),
    #[error("cannot wait for the job: {0}")]
    Wait(io::Error),
}

impl Job<'_> {
    pub fn run(self, signals: &mut Signals) -> Result<Ended, LaunchError> {
        let outer_run = OuterRun::join();
        let folder = Folder::create()
            .inspect_err(|error| {
                print_message(format!(
                    "the job runs unwatched: no temporary folder: {error}"
                ))
            })
            .ok();
        let path = folder.as_ref().map(|folder| folder.path.clone());
        if let Some(folder) = &self.record_folder
            && let Err(error) = folder.prepare()
        {
            let folder = folder.0.display();
            print_message(format!("cannot save snapshots in {folder}: {error}"));
        }
        let mut command = signals.command(self.program);
        command
            .args(self.arguments)
            .envs(self.environment.iter().cloned())
            .envs(folder.iter().flat_map(Folder::environment));
        let output = match folder {
            Some(_) => Output::attach(&mut command, self.relays_output, signals),
            None => Output::default(),
        };
        let counters = KillBaseline::start(self.procfs, self.sysfs);
        let started = Instant::now();
        let mut child = Child::spawn(command).map_err(LaunchError::Spawn)?;

        let job_now = {
            let (at_start, path) = (self.record_at_start(&child), path.clone());
            move || JobExit {
                timestamp: Utc::now(),
                duration_seconds: started.elapsed().as_secs_f64(),
                pids: path.as_deref().map(lists::pids).unwrap_or_default(),
                gpus: path.as_deref().map(lists::gpus).unwrap_or_default(),
                ..at_start.clone()
            }
        };
        let heartbeat = Heartbeat::start(self.agent.clone(), &QUERY, job_now.clone());
        let status = child.wait(&output).map_err(LaunchError::Wait)?;
        let ended = Instant::now();
        let agent_reached = heartbeat.stop();
        let kills = counters.kills();
        let mut exit = JobExit {
            exit_code: status.code(),
            signal: status.signal(),
            ..job_now()
        };

        let path = path.as_deref();
        let read_standard_error = save_output(output, path, exit.failed(), signals);
        let was_watched = read_standard_error
            || !exit.pids.is_empty()
            || path.is_some_and(nested::any_was_watched);
        let mut conclusion = None;
        let mut recordings = Recordings::default();
        if exit.failed() {
            let failures = path.map(failures::read);
            let seen = seen_by_launcher(&exit, failures.unwrap_or_default(), kills);
            let nested = path.map(nested::verdicts).unwrap_or_default();
            if let Some((folder, path)) = self.record_folder.as_ref().zip(path) {
                recordings = folder.save(path, &seen, !nested.is_empty());
            }
            conclusion = Some(conclude(seen, nested, was_watched));
        }
        exit.finding = conclusion.as_ref().map(view::conclusion::verdict);
        if !recordings.saved.is_empty() {
            let is_own = matches!(conclusion, Some(Conclusion::Seen(_)));
            recordings.write_pages(exit.finding.as_mut().filter(|_| is_own));
            // The agent counts its windows back from the end, and saving may have taken a while.
            exit.delay_seconds = Some(report::delay_since(ended));
        }
        let unsent = path.map(unsent::read).unwrap_or_default();
        let used_gpu = path.and_then(lists::last_start).is_some();
        drop(folder);

        let report = Report {
            agent: self.agent.clone(),
            exit: exit.clone(),
            ended,
            agent_reached,
            may_wait: !child.was_asked_to_end,
        };
        let answer = signals.unless_interrupted(|| report.send());
        let answer = answer.unwrap_or(Err(ReportError::Unanswered));
        let usage = answer.as_ref().ok().and_then(|answer| answer.usage);
        let (verdict, unreported) = match answer {
            Ok(answer) => (
                answer.verdict,
                unsent::deliver(unsent, self.agent, signals).err(),
            ),
            Err(ReportError::NoAgent(_)) if !self.debug => (None, None),
            Err(error) if unsent.is_empty() => (None, Some(error.to_string())),
            Err(error) => (None, Some(format!("{}, and {error}", unsent::LOST))),
        };
        let verdict = verdict.or_else(|| exit.finding.clone());
        if let Some(outer_run) = outer_run {
            outer_run.tell(was_watched, used_gpu, verdict.as_ref());
        }
        let is_nested_verdict = matches!(
            (&conclusion, &verdict),
            (Some(Conclusion::Nested { verdict: nested, is_recent: true }), Some(verdict))
                if nested.explanation.verdict == verdict.explanation.verdict
        );
        Ok(Ended {
            status,
            exit,
            verdict,
            is_nested_verdict,
            was_watched,
            read_standard_error,
            recordings,
            usage,
            unreported,
        })
    }

    fn record_at_start(&self, child: &Child) -> JobExit {
        JobExit {
            id: Some(uuid::Uuid::new_v4().simple().to_string()),
            executable: Path::new(self.program)
                .file_name()
                .map(|name| name.to_string_lossy().into_owned()),
            pid: Some(child.pid()),
            sender_pid: Some(std::process::id()),
            host_pids: fs::metadata("/proc/self/ns/pid")
                .is_ok_and(|ns| ns.ino() == HOST_PID_NAMESPACE),
            summary: self.summary,
            ..JobExit::default()
        }
    }
}

/// Leaves a failed job's output where `failures` reads it. Returns whether standard error was read,
/// or would have been.
fn save_output(output: Output, folder: Option<&Path>, failed: bool, signals: &mut Signals) -> bool {
    let reads_standard_error = output.reads_standard_error;
    let text = signals.unless_interrupted(move || output.finish(failed));
    let is_saved = (folder.zip(text.flatten())).is_some_and(|(folder, text)| {
        text.is_empty() || fs::write(folder.join("output.log"), text).is_ok()
    });
    reads_standard_error && (is_saved || !failed)
}

/// One line for the standard error that `run` shares with the job.
pub(crate) fn message(text: impl Display) -> String {
    format!("vramscope: {}\n", text::one_line(&text.to_string(), 2048))
}

pub(crate) fn print_message(text: impl Display) {
    let _ = io::stderr().write_all(message(text).as_bytes());
}
