//! Starts, reads and kills the child processes that call NVML.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::protocol::{CHILD_FLAG, ChildConfig, ChildMessage};
use crate::source::SourceConfig;

/// How long to wait for a killed child to exit.
const KILL_TIMEOUT: Duration = Duration::from_millis(100);

pub(super) struct NvmlProcess {
    process: process::Child,
    pub socket: UnixStream,
    /// The start of a message that has not fully arrived.
    unread: Vec<u8>,
}

impl NvmlProcess {
    /// Starts a child that reads `only` these GPUs, or all. It dies when the calling thread ends.
    pub fn spawn(
        loader_arguments: &[OsString],
        config: &SourceConfig,
        only: Option<Vec<u32>>,
    ) -> io::Result<Self> {
        let (mut socket, child_socket) = UnixStream::pair()?;
        let child_config = ChildConfig {
            agent_pid: process::id(),
            interval: config.interval,
            only,
            skipped_readings: config.skipped.of_gpus.clone(),
        };
        socket.write_all(&postcard::to_stdvec(&child_config).map_err(io::Error::other)?)?;
        socket.shutdown(Shutdown::Write)?;
        socket.set_nonblocking(true)?;
        let stderr = match log::log_enabled!(log::Level::Debug) {
            true => Stdio::inherit(),
            false => Stdio::null(),
        };
        // This is the running program even after an upgrade has replaced or removed its file.
        let process = Command::new("/proc/self/exe")
            .arg0("vramscope")
            .args(loader_arguments)
            .arg(CHILD_FLAG)
            .args([&config.nvml_library, &config.sysfs])
            // Otherwise glibc gives each thread a heap of its own.
            .env("MALLOC_ARENA_MAX", "1")
            // Ctrl-C must not reach the child, or the agent would report a crash.
            .process_group(0)
            .stdin(OwnedFd::from(child_socket))
            .stdout(Stdio::null())
            .stderr(stderr)
            .spawn()?;
        Ok(Self {
            process,
            socket,
            unread: Vec::new(),
        })
    }

    /// All the messages that have arrived. Does not block. After an error no more will arrive.
    pub fn receive(&mut self) -> io::Result<Vec<ChildMessage>> {
        let ended = match self.socket.read_to_end(&mut self.unread) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            ended => Some(ended.err().unwrap_or(ErrorKind::UnexpectedEof.into())),
        };
        let messages = ChildMessage::take_complete(&mut self.unread)?;
        match ended {
            Some(error) if messages.is_empty() => Err(error),
            _ => Ok(messages),
        }
    }
}

/// Children that were killed and have not exited: the kernel cannot end one that is stuck in the
/// driver.
#[derive(Default)]
pub(super) struct UnkillableChildren(Vec<process::Child>);

impl UnkillableChildren {
    /// Kills a child, and returns its status. A child that does not exit at once joins the list.
    pub fn kill(&mut self, child: Option<NvmlProcess>) -> Option<ExitStatus> {
        let mut process = child?.process;
        let _ = process.kill();
        let killed = Instant::now();
        while killed.elapsed() < KILL_TIMEOUT {
            thread::sleep(Duration::from_millis(2));
            if let Some(outcome) = process.try_wait().transpose() {
                return outcome.ok();
            }
        }
        self.0.push(process);
        None
    }

    /// Reaps the children that have exited by now, and counts the rest.
    pub fn count(&mut self) -> usize {
        self.0
            .retain_mut(|process| matches!(process.try_wait(), Ok(None)));
        self.0.len()
    }
}

/// Why a child has ended without being asked to.
pub(super) struct Exit {
    pub cause: String,
    /// False if the child was killed from outside, as by the OOM killer.
    pub is_crash: bool,
}

pub(super) fn describe_exit(status: Option<ExitStatus>) -> Exit {
    let from_outside = [Signal::KILL, Signal::TERM, Signal::USR1].map(Signal::as_raw);
    let signal = status.and_then(|status| status.signal());
    let is_crash = signal.is_none_or(|signal| !from_outside.contains(&signal));
    let cause = match (signal, status.and_then(|status| status.code())) {
        (Some(signal), _) if is_crash => format!("the NVML library crashed (signal {signal})"),
        (Some(signal), _) => format!("the process that calls NVML was killed (signal {signal})"),
        (_, Some(code)) => format!("the NVML library crashed (exit status {code})"),
        _ => "the NVML library crashed".into(),
    };
    Exit { cause, is_crash }
}
