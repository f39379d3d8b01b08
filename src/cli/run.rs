//! `vramscope run`: a job with the Python module loaded, and a verdict when it fails.

use std::env;
use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGPIPE};

use super::failure::Failure;
use super::flags::ClientFlags;
use super::output;
use crate::launch::{
    self, Ended, Job, LaunchError, RecordFolder, Recordings, Signals, message, print_message,
};
use crate::model::oom::{Explanation, Verdict};
use crate::view::conclusion::{OUTPUT_UNREAD, UNWATCHED};
use crate::view::job::describe_end;
use crate::view::{Report, terminal, usage};

const SHORT_SECONDS: f64 = 10.0;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    agent: ClientFlags,
    /// How often the allocator's figures are sent [default: 1s]
    #[arg(long = "job.interval", env = "VRAMSCOPE_JOB_INTERVAL", value_name = "TIME", value_parser = interval)]
    interval: Option<Duration>,
    /// How often its block map is taken, or 0 for only at a failed allocation [default: 20s]
    #[arg(
        long = "job.block-map-interval",
        env = "VRAMSCOPE_JOB_BLOCK_MAP_INTERVAL",
        value_name = "TIME",
        value_parser = interval_or_off
    )]
    block_map_interval: Option<Duration>,
    /// Also look for errors in output that goes to a pipe or a terminal, by passing it through `run`
    #[arg(
        long = "job.read-output",
        env = "VRAMSCOPE_JOB_READ_OUTPUT",
        value_parser = clap::builder::FalseyValueParser::new()
    )]
    read_output: bool,
    /// Have the job say on standard error what it watches, and what it cannot read or send
    #[arg(
        long = "job.debug",
        env = "VRAMSCOPE_JOB_DEBUG",
        value_parser = clap::builder::FalseyValueParser::new()
    )]
    debug: bool,
    /// When the job ends, print the GPU time, energy and peak memory that the agent has counted
    #[arg(
        long,
        env = "VRAMSCOPE_SUMMARY",
        value_parser = clap::builder::FalseyValueParser::new()
    )]
    summary: bool,
    /// Keep PyTorch's history of allocations, and save its snapshot and a page if the job fails of one
    #[arg(
        long,
        env = "VRAMSCOPE_RECORD",
        value_parser = clap::builder::FalseyValueParser::new()
    )]
    record: bool,
    /// Where snapshots and pages are saved [default: the current folder]
    #[arg(
        long = "record.folder",
        env = "VRAMSCOPE_RECORD_FOLDER",
        value_name = "FOLDER"
    )]
    record_folder: Option<PathBuf>,
    /// How many of the latest entries the history keeps for each GPU; an allocation makes three
    #[arg(
        long = "record.entries",
        env = "VRAMSCOPE_RECORD_ENTRIES",
        value_name = "N",
        default_value_t = 100_000,
        value_parser = clap::value_parser!(u32).range(1..)
    )]
    record_entries: u32,
    /// Where the kernel's count of OOM kills is read
    #[arg(
        long = "path.procfs",
        env = "VRAMSCOPE_PATH_PROCFS",
        value_name = "FOLDER",
        default_value = "/proc"
    )]
    procfs: PathBuf,
    /// Where the cgroup's count of OOM kills is read
    #[arg(
        long = "path.sysfs",
        env = "VRAMSCOPE_PATH_SYSFS",
        value_name = "FOLDER",
        default_value = "/sys"
    )]
    sysfs: PathBuf,
    /// The job
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub(super) fn run(args: Args) -> Result<ExitCode, Failure> {
    let Some((program, arguments)) = args.command.split_first() else {
        return Err(Failure::usage("no command is given"));
    };
    let job = Job {
        program,
        arguments,
        environment: args.settings(),
        agent: args.agent.client(),
        procfs: &args.procfs,
        sysfs: &args.sysfs,
        relays_output: args.read_output,
        record_folder: args.record_folder().map(RecordFolder),
        summary: args.summary,
        debug: args.debug,
    };
    let mut signals = Signals::block();
    match job.run(&mut signals) {
        Ok(ended) => {
            let mut text = closing_text(&ended, args.debug) + &recordings_text(&ended.recordings);
            if args.summary {
                text += &message(usage::of_job(ended.usage, ended.exit.duration_seconds));
            }
            signals.unless_interrupted(move || io::stderr().write_all(text.as_bytes()));
            Ok(launch::exit_like_child(ended.status))
        }
        Err(LaunchError::Spawn(error)) => {
            print_message(format!("cannot run {}: {error}", program.display()));
            let not_found = error.kind() == ErrorKind::NotFound;
            Ok(ExitCode::from(if not_found { 127 } else { 126 }))
        }
        Err(error) => Err(Failure::failed(error)),
    }
}

impl Args {
    /// Absolute, so that a nested `run` in another working directory saves to the same folder.
    fn record_folder(&self) -> Option<PathBuf> {
        let folder = self.record_folder.clone().unwrap_or_else(|| ".".into());
        (self.record).then(|| std::path::absolute(&folder).unwrap_or(folder))
    }

    /// The flags as the variables that the Python module reads. Paths are made absolute, because the
    /// job may change its working directory.
    fn settings(&self) -> Vec<(&'static str, OsString)> {
        let path = |path: &Option<PathBuf>| {
            let path = path.as_ref()?;
            Some(
                std::path::absolute(path)
                    .unwrap_or_else(|_| path.clone())
                    .into(),
            )
        };
        let time = |time: Option<Duration>| Some(format!("{}ms", time?.as_millis()).into());
        let debug = self.debug || env::var_os("VRAMSCOPE_JOB_DEBUG").is_some();
        [
            ("VRAMSCOPE_INGEST_SOCKET", path(&self.agent.socket)),
            (
                "VRAMSCOPE_INGEST_ADDRESS",
                self.agent.address.clone().map(Into::into),
            ),
            ("VRAMSCOPE_INGEST_TOKEN_FILE", path(&self.agent.token_file)),
            ("VRAMSCOPE_JOB_INTERVAL", time(self.interval)),
            (
                "VRAMSCOPE_JOB_BLOCK_MAP_INTERVAL",
                time(self.block_map_interval),
            ),
            (
                "VRAMSCOPE_JOB_DEBUG",
                debug.then(|| u8::from(self.debug).to_string().into()),
            ),
            ("VRAMSCOPE_RECORD", self.record.then(|| "1".into())),
            (
                "VRAMSCOPE_RECORD_FOLDER",
                self.record_folder().map(Into::into),
            ),
            (
                "VRAMSCOPE_RECORD_ENTRIES",
                self.record.then(|| self.record_entries.to_string().into()),
            ),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
        .collect()
    }
}

/// All that `run` says on standard error once the job has ended.
fn closing_text(ended: &Ended, debug: bool) -> String {
    let Ended { exit, verdict, .. } = ended;
    let mut text = String::from_iter(ended.unreported.iter().map(message));
    let explanation = verdict.as_ref().map(|verdict| &verdict.explanation);
    let names_a_cause = explanation.is_some_and(|it| it.verdict.names_a_cause());
    // Shells do not report those two signals either.
    if !names_a_cause && matches!(exit.signal, Some(SIGINT | SIGPIPE)) {
        return text;
    }
    let end = describe_end(exit);
    let is_python = (exit.executable.as_deref()).is_some_and(|name| name.starts_with("python"));
    // A short command that succeeds is not worth a line, unless the module was meant to load in it.
    let is_of_note = exit.failed() || debug || is_python || exit.duration_seconds >= SHORT_SECONDS;
    let mut should_say_unwatched = !ended.was_watched && !names_a_cause && is_of_note;
    if let Some(
        explanation @ Explanation {
            verdict, summary, ..
        },
    ) = explanation
    {
        should_say_unwatched &= !ended.is_nested_verdict && summary != UNWATCHED;
        if ended.is_nested_verdict {
            text += &message(format!(
                "{end}. Verdict: {verdict}, as given by the run inside it."
            ));
        } else if *verdict == Verdict::None && !ended.read_standard_error {
            text += &message(format!("{end}. Verdict: none. {summary} {OUTPUT_UNREAD}"));
        } else if *verdict == Verdict::None || summary == UNWATCHED {
            text += &message(format!("{end}. Verdict: {verdict}. {summary}"));
        } else {
            text += &message(end);
            // An older agent's answer has no holders.
            let own = exit
                .finding
                .as_ref()
                .filter(|own| own.explanation.verdict == *verdict);
            let report = Report {
                holders: own.map_or(&[], |own| &own.holders),
                ..Report::of(explanation)
            };
            text += &terminal::render(&report, output::terminal(&io::stderr()));
        }
    }
    if should_say_unwatched {
        text += &message(UNWATCHED);
    }
    text
}

/// What became of the snapshots of a recorded job.
fn recordings_text(recordings: &Recordings) -> String {
    let of = |rank: Option<u32>| rank.map_or_else(String::new, |rank| format!(" of rank {rank}"));
    let mut text = String::new();
    for recording in &recordings.saved {
        let rank = (recording.failure.cause.failure()).and_then(|failure| failure.place.rank);
        let path = recording.path.display();
        text += &message(format!("the snapshot{} is saved as {path}", of(rank)));
        text.extend(recording.page.as_ref().map(|page| match page {
            Ok(path) => message(format!("its page is {}", path.display())),
            Err(error) => message(format!("it has no page: {error}")),
        }));
    }
    match recordings.left_out {
        0 => {}
        1 => text += &message("the snapshot of 1 more process is not saved"),
        count => {
            text += &message(format!(
                "the snapshots of {count} more processes are not saved"
            ))
        }
    }
    for missing in &recordings.missing {
        let reason = (missing.reason.as_ref()).map_or_else(String::new, |it| format!(": {it}"));
        text += &message(format!("no snapshot{} is saved{reason}", of(missing.rank)));
    }
    text
}

fn interval_or_off(text: &str) -> Result<Duration, &'static str> {
    match humantime::parse_duration(text.trim()) {
        Ok(Duration::ZERO) => Ok(Duration::ZERO),
        _ => interval(text),
    }
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(10)..=Duration::from_secs(3600);
    (humantime::parse_duration(text.trim()).ok())
        .filter(|time| allowed.contains(time))
        .ok_or("expected a time from 10ms to 60m with its unit, such as 500ms or 5s")
}
