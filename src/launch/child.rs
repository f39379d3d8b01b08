//! The job's process. It stays in the process group of `run`, so job control works as without `run`.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::{io, thread};

use rustix::io::Errno;
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};
use signal_hook::consts::*;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::{Cause, Origin};

/// The signals that schedulers and users send to end a job or to make it save its state. SIGTSTP and
/// SIGCONT keep their default action, because the shell has to see `run` stop.
const FORWARDED: [i32; 10] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGURG, SIGXCPU, SIGWINCH,
];

pub(crate) type Signals = SignalsInfo<WithOrigin>;

/// A signal that is ignored, as under `nohup`, is not caught, so that the job ignores it too.
pub(crate) fn catch_signals() -> io::Result<Signals> {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    let ignored =
        |signal: i32| (status.as_ref()).is_ok_and(|status| status.sigign >> (signal - 1) & 1 == 1);
    let forwarded = FORWARDED.into_iter().filter(|&signal| !ignored(signal));
    // While SIGCHLD is ignored, the kernel discards the job's exit status.
    Signals::new(forwarded.chain([SIGCHLD]))
}

pub(crate) struct Child(Pid);

impl Child {
    pub fn spawn(
        program: &OsStr,
        arguments: &[OsString],
        environment: &[(&str, OsString)],
    ) -> io::Result<Self> {
        let spawn = |command: &mut Command| {
            let child = command
                .args(arguments)
                .envs(environment.iter().cloned())
                .spawn()?;
            Ok(Self(Pid::from_child(&child)))
        };
        spawn(&mut Command::new(program)).or_else(|error: io::Error| {
            if Errno::from_io_error(&error) != Some(Errno::NOEXEC) {
                return Err(error);
            }
            // A script without a `#!` line is for the shell.
            spawn(
                Command::new("/bin/sh")
                    .args(["-c", r#"exec "$0" "$@""#])
                    .arg(program),
            )
        })
    }

    pub fn pid(&self) -> u32 {
        self.0.as_raw_pid().unsigned_abs()
    }

    /// Forwards signals until the job ends. Later signals are dropped.
    pub fn wait(self, mut signals: Signals) -> io::Result<ExitStatus> {
        let (job, handle) = (self.0, signals.handle());
        let forwarder = thread::Builder::new().spawn(move || {
            for origin in signals.forever() {
                let signal = Signal::from_named_raw(origin.signal);
                if let Some(signal) = signal.filter(|_| should_forward(job, &origin)) {
                    let _ = process::kill_process(job, signal);
                }
            }
        });
        let status = loop {
            // As a container's first process `run` also inherits orphans, and has to reap them.
            match process::wait(WaitOptions::empty()) {
                Ok(Some((pid, status))) if pid == job => {
                    break ExitStatus::from_raw(status.as_raw());
                }
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        };
        handle.close();
        let _ = forwarder.map(thread::JoinHandle::join);
        Ok(status)
    }
}

/// The terminal sends its signals to the whole process group, so the job already has them. A second
/// Ctrl-C would cut the job's clean-up short.
fn should_forward(job: Pid, origin: &Origin) -> bool {
    match (origin.signal, origin.cause) {
        (SIGCHLD, _) | (SIGINT | SIGQUIT | SIGWINCH, Cause::Kernel) => false,
        // A hang-up goes to the session's leader alone.
        (SIGHUP, Cause::Kernel) => process::getsid(None) == Ok(process::getpid()),
        _ => (origin.process).is_none_or(|sender| sender.pid != job.as_raw_pid()),
    }
}

/// Ends `run` with the job's own signal or exit code.
pub(crate) fn exit_like_child(status: ExitStatus) -> ExitCode {
    let code = match status.signal() {
        Some(signal) => {
            // A container's first process is immune to its own signals.
            if !process::getpid().is_init() {
                // A core dump of `run` would overwrite the job's.
                let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
            Some(128 + signal)
        }
        None => status.code(),
    };
    (code.and_then(|code| u8::try_from(code).ok())).map_or(ExitCode::FAILURE, ExitCode::from)
}
