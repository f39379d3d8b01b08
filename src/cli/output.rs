//! Standard output and the terminal.

use std::env;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;

use anstream::stream::RawStream;
use anstream::{AutoStream, ColorChoice};

use super::failure::Failure;
use crate::view::terminal::Terminal;

/// Writes a command's result. A reader that stops early, like `head`, is no failure.
pub(super) fn print(output: impl AsRef<[u8]>) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(output.as_ref())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Failure::failed(format_args!(
            "cannot write to standard output: {error}"
        ))),
        _ => Ok(()),
    }
}

pub(super) fn terminal(stream: &(impl AsFd + RawStream)) -> Terminal {
    let stated = env::var("COLUMNS")
        .ok()
        .and_then(|columns| columns.parse().ok());
    let measured = rustix::termios::tcgetwinsize(stream)
        .ok()
        .map(|window| window.ws_col.into());
    Terminal {
        columns: stated
            .or(measured)
            .filter(|&columns| columns > 0)
            .unwrap_or(100),
        colour: AutoStream::choice(stream) != ColorChoice::Never,
    }
}

/// On standard error, which leaves the command's result as it is.
pub(super) fn announce_wait(awaited: &str) {
    let _ = writeln!(
        io::stderr(),
        "waiting for {awaited}, which is slow to answer"
    );
}
