//! Reads Xids and OOM kills from the kernel log, from the moment that the agent starts.

mod input;
mod records;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::thread;
use std::time::{Duration, Instant};

use chrono::Utc;

use self::input::{Chunk, LogInput, ReadFrom};
use self::records::RecordAssembler;
use super::interface::{Source, SourceContext};
use super::poller::backup_interval;
use super::spawn_thread;
use super::status::StatusTracker;
use crate::model::fault::{KernelRecord, Observation};
use crate::model::status::SourceProblem;

/// New lines wake the reader. It also wakes this often while it waits for the rest of a record,
/// or for a change that nothing signals.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// Longer than the heartbeat, because a security module may log each denied attempt.
const DENIED_RETRY: Duration = Duration::from_secs(10);
/// A read of `/dev/kmsg` fails if the buffer cannot hold a whole record.
const BUFFER_BYTES: usize = 16 * 1024;

pub(super) fn start(context: &SourceContext) -> io::Result<Arc<dyn Source>> {
    if context.config.kmsg.as_os_str().is_empty() {
        let reason = "turned off: --path.kmsg is empty";
        return Ok(StatusTracker::turned_off("kmsg", reason));
    }
    let idle_heartbeat = backup_interval(context.config.interval);
    let tracker = StatusTracker::new("kmsg", idle_heartbeat);
    let reader = LogReader {
        path: context.config.kmsg.clone(),
        idle_heartbeat,
        tracker: tracker.clone(),
        observations: context.observations.clone(),
        has_receiver: true,
    };
    spawn_thread("kmsg", move || reader.run())?;
    Ok(tracker)
}

struct LogReader {
    path: PathBuf,
    /// How often the reader wakes only to report its status.
    idle_heartbeat: Duration,
    tracker: Arc<StatusTracker>,
    observations: SyncSender<Observation>,
    /// `once` and `doctor` drop the receiver. The reader then closes the log, because reading a FIFO
    /// would take its lines from a running agent.
    has_receiver: bool,
}

impl LogReader {
    fn run(mut self) {
        let mut records = RecordAssembler::default();
        let mut start = ReadFrom::End;
        loop {
            let input = LogInput::open(&self.path, start);
            start = match input.and_then(|input| self.follow(input, &mut records)) {
                Ok(()) if self.has_receiver => ReadFrom::Beginning,
                Ok(()) => break,
                Err(error) => self.report_and_wait(&error),
            };
        }
        // The status must not expire while `once` or `doctor` waits for other sources.
        loop {
            self.tracker.report(Ok(()));
            thread::sleep(HEARTBEAT);
        }
    }

    /// Returns where to start reading. A file that did not exist will have only new lines, but a
    /// file that could not be read may have old ones.
    fn report_and_wait(&mut self, error: &io::Error) -> ReadFrom {
        self.send(Observation::LogWatched(false));
        self.tracker.report(Err(problem(&self.path, error)));
        let (pause, start) = match error.kind() {
            ErrorKind::NotFound => (HEARTBEAT, ReadFrom::Beginning),
            _ => (DENIED_RETRY, ReadFrom::End),
        };
        thread::sleep(pause);
        start
    }

    /// Reads until the file is replaced or the receiver is dropped.
    fn follow(&mut self, mut input: LogInput, records: &mut RecordAssembler) -> io::Result<()> {
        self.send(Observation::LogWatched(true));
        let mut buffer = vec![0; BUFFER_BYTES];
        while self.has_receiver {
            self.tracker.report(Ok(()));
            let chunk = input.read(&mut buffer)?;
            let now = Instant::now();
            match chunk {
                Chunk::Bytes(bytes) => self.send_records(records.read(bytes, now)),
                Chunk::Overrun => self.send(Observation::LogOverrun),
                Chunk::Truncated => self.send_records(records.end_line(now)),
                Chunk::Nothing if input.is_replaced() => {
                    self.send_records(records.end_line(now));
                    break;
                }
                Chunk::Nothing => {
                    self.send_records(records.flush_overdue(now));
                    let is_idle = !records.is_waiting() && input.signals_changes();
                    input.wait(if is_idle {
                        self.idle_heartbeat
                    } else {
                        HEARTBEAT
                    });
                }
            }
        }
        Ok(())
    }

    fn send_records(&mut self, records: impl IntoIterator<Item = KernelRecord>) {
        for record in records.into_iter().map(Box::new) {
            let time = Utc::now();
            self.send(Observation::Logged { record, time });
        }
    }

    fn send(&mut self, observation: Observation) {
        self.has_receiver = self.observations.send(observation).is_ok();
    }
}

/// Most agents run without the privilege that the log needs, so lacking it is not a failure.
fn problem(path: &Path, error: &io::Error) -> SourceProblem {
    let reason = format!(
        "cannot read {}: {error}; OOM kills name no process, and Xids come from NVML alone",
        path.display()
    );
    match error.kind() {
        ErrorKind::NotFound => SourceProblem::absent(reason).remedy(
            "in a container, pass the device and the capability (--device /dev/kmsg --cap-add SYSLOG), \
             or point --path.kmsg at a file that the kernel's messages are written to",
        ),
        ErrorKind::PermissionDenied => SourceProblem::absent(reason).remedy(
            "/dev/kmsg needs CAP_SYSLOG or kernel.dmesg_restrict=0, and in a container access to the device; \
             a log file needs its group, often adm",
        ),
        _ => SourceProblem::failed(reason).remedy("point --path.kmsg at /dev/kmsg, a log file or a FIFO"),
    }
}
