//! The loop that draws the screen, and wakes for keys, signals and new readings.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{getpgrp, getsid};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;
use signal_hook::low_level::emulate_default_handler;

use super::feed::{self, Update};
use super::keys::{self, Key};
use super::terminal::{self, FullScreen};
use crate::agent::Config;
use crate::cli::failure::Failure;
use crate::cli::output;
use crate::view::top::navigation::Navigation;
use crate::view::top::readings::{Readings, WithoutAgent};
use crate::view::top::screen::Screen;

const SIGNALS: [i32; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGCONT, SIGWINCH];
/// The age of old figures is kept current at this pace.
const LONGEST_WAIT: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};

enum Ending {
    Quit,
    Signal(i32),
    CannotSample(io::Error),
}

struct Session {
    /// `None` while `top` is in the background.
    screen: Option<FullScreen>,
    has_colour: bool,
    navigation: Navigation,
    latest: Option<(Box<Readings>, Instant)>,
    agent_lost: Option<WithoutAgent>,
    updates: Receiver<Update>,
    /// Readable once there are updates.
    wakeup: UnixStream,
    signals: SignalDelivery<UnixStream, SignalOnly>,
}

/// The feed is not waited for at the end. The process that calls the driver ends with this one.
pub(super) fn run(config: Config) -> Result<ExitCode, Failure> {
    terminal::restore_on_panic();
    match Session::start(config).and_then(Session::run) {
        Ok(Ending::Quit) => Ok(ExitCode::SUCCESS),
        Ok(Ending::Signal(signal)) => {
            emulate_default_handler(signal).map_err(Failure::failed)?;
            Ok(ExitCode::FAILURE)
        }
        Ok(Ending::CannotSample(error)) => Err(Failure::failed(format_args!(
            "cannot take a sample: {error}"
        ))),
        Err(error) => Err(Failure::failed(format_args!(
            "cannot use the terminal: {error}"
        ))),
    }
}

impl Session {
    fn start(config: Config) -> io::Result<Self> {
        let (read, write) = UnixStream::pair()?;
        let signals = SignalDelivery::with_pipe(read, write, SignalOnly, SIGNALS)?;
        let (wakeup, waker) = UnixStream::pair()?;
        // The feed waits while the screen cannot be drawn, so that updates do not pile up.
        let (sender, updates) = mpsc::sync_channel(1);
        feed::start(config, move |update| {
            let _ = sender.send(update);
            let _ = (&waker).write(&[0]);
        })?;
        Ok(Self {
            screen: None,
            has_colour: output::terminal(&io::stdout()).colour,
            navigation: Navigation::default(),
            latest: None,
            agent_lost: None,
            updates,
            wakeup,
            signals,
        })
    }

    fn run(mut self) -> io::Result<Ending> {
        loop {
            self.draw()?;
            let (has_updates, has_keys) = self.wait()?;
            let mut ending = self.take_signals()?;
            if ending.is_none() && has_updates {
                ending = self.take_updates()?;
            }
            if ending.is_none() && has_keys {
                ending = self.take_keys();
            }
            if let Some(ending) = ending {
                return Ok(ending);
            }
        }
    }

    fn draw(&mut self) -> io::Result<()> {
        let screen = match &mut self.screen {
            Some(screen) => screen,
            None if terminal::is_in_foreground() => self.screen.insert(FullScreen::enter()?),
            None => return Ok(()),
        };
        let latest = self.latest.as_ref();
        let content = Screen {
            readings: latest.map(|(readings, _)| &**readings),
            age: latest.map_or(Duration::ZERO, |(_, read_at)| read_at.elapsed()),
            agent_lost: self.agent_lost,
            has_colour: self.has_colour,
        };
        screen.draw(|buffer| content.draw(&mut self.navigation, buffer))
    }

    /// Returns whether there are updates, and whether there are keys.
    fn wait(&self) -> io::Result<(bool, bool)> {
        let stdin = io::stdin();
        let awaited = [
            self.signals.get_read().as_fd(),
            self.wakeup.as_fd(),
            stdin.as_fd(),
        ];
        let mut awaited = awaited.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
        // In the background, the keys are the shell's.
        let count = if self.screen.is_some() { 3 } else { 2 };
        match poll(&mut awaited[..count], Some(&LONGEST_WAIT)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let [_, has_updates, has_keys] = awaited.map(|it| !it.revents().is_empty());
        Ok((has_updates, has_keys))
    }

    fn take_signals(&mut self) -> io::Result<Option<Ending>> {
        for signal in self.signals.pending() {
            match (signal, &mut self.screen) {
                // As under `kubectl exec` or `ssh -t`, where no shell could resume it.
                (SIGTSTP, _) if getsid(None) == Ok(getpgrp()) => {}
                (SIGTSTP, _) => {
                    self.screen = None;
                    emulate_default_handler(SIGTSTP)?;
                }
                (SIGCONT, Some(screen)) if terminal::is_in_foreground() => screen.set_up()?,
                (SIGWINCH, Some(screen)) => screen.forget_what_is_drawn(),
                (SIGCONT | SIGWINCH, _) => {}
                _ => return Ok(Some(Ending::Signal(signal))),
            }
        }
        Ok(None)
    }

    fn take_updates(&mut self) -> io::Result<Option<Ending>> {
        _ = self.wakeup.read(&mut [0; 16])?;
        for update in self.updates.try_iter() {
            match update {
                Update::Readings(readings, read_at) => {
                    self.latest = Some((readings, read_at));
                    self.agent_lost = None;
                }
                Update::AgentLost(cause) => self.agent_lost = Some(cause),
                Update::CannotSample(error) => return Ok(Some(Ending::CannotSample(error))),
            }
        }
        Ok(None)
    }

    fn take_keys(&mut self) -> Option<Ending> {
        let screen = self.screen.as_mut()?;
        let mut bytes = [0; 1024];
        let count = match rustix::io::read(io::stdin(), &mut bytes) {
            Ok(count @ 1..) => count,
            Err(Errno::INTR | Errno::AGAIN) => return None,
            _ => return Some(Ending::Signal(SIGHUP)),
        };
        for key in keys::parse(&bytes[..count]) {
            match key {
                Key::Go(step) => self.navigation.apply(step),
                Key::Redraw => screen.forget_what_is_drawn(),
                Key::Quit => return Some(Ending::Quit),
            }
        }
        None
    }
}
