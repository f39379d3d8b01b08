//! The agent's log, on standard error.

use std::io::{self, Write};

use chrono::{SecondsFormat, Utc};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::model::text;

/// A writable pipe is sure to take one page without blocking. That has to hold the message, its
/// timestamp and a notice of dropped lines.
const MAX_MESSAGE_BYTES: usize = 2048;
const WRITE_TIMEOUT: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 200_000_000,
};

/// Logs only the agent's own lines, because libraries can log headers that hold secrets.
pub(super) fn start(level: log::LevelFilter) {
    env_logger::Builder::new()
        .filter_module(env!("CARGO_CRATE_NAME"), level)
        .format(|out, record| {
            let message = text::one_line(&record.args().to_string(), MAX_MESSAGE_BYTES);
            out.write_all(line(record.level(), &message).as_bytes())
        })
        .target(env_logger::Target::Pipe(Box::new(Stderr::default())))
        .init();
}

/// Makes a panic on any thread end the process, so that its supervisor restarts it. Otherwise the
/// agent would look healthy while the dead thread's counts stood still.
pub(super) fn abort_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let message = text::one_line(&format!("vramscope {panic}"), MAX_MESSAGE_BYTES);
        // Not through the logger, whose lock the panicking thread may hold.
        let _ = Stderr::default().write(line(log::Level::Error, &message).as_bytes());
        std::process::abort();
    }));
}

fn line(level: log::Level, message: &str) -> String {
    let time = Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true);
    format!("{time} {level} {message}\n")
}

/// Drops lines while standard error is not being read, so that logging blocks no sampling or scrape.
#[derive(Default)]
struct Stderr {
    dropped: u64,
}

impl Write for Stderr {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        let (timeout, notice) = match self.dropped {
            0 => (WRITE_TIMEOUT, String::new()),
            count => {
                let notice = format!("standard error was not being read; lines dropped: {count}");
                (Timespec::default(), line(log::Level::Warn, &notice))
            }
        };
        let mut stderr = io::stderr();
        if poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], Some(&timeout))? == 0 {
            self.dropped += 1;
        } else {
            self.dropped = 0;
            stderr.write_all(&[notice.as_bytes(), text].concat())?;
        }
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
