//! The child's end of the socket to the agent.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process;
use std::sync::Mutex;

use crate::source::gpu::nvidia::protocol::{ChildConfig, ChildMessage};
use crate::sync::Lock;

pub(super) struct AgentSocket(Mutex<UnixStream>);

impl AgentSocket {
    /// Reads the configuration from standard input, which is the socket.
    pub fn open() -> io::Result<(Self, ChildConfig)> {
        let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        // This fails on a terminal, where the read would block.
        socket.peer_addr()?;
        let mut bytes = Vec::new();
        socket.read_to_end(&mut bytes)?;
        let config = postcard::from_bytes(&bytes).map_err(io::Error::other)?;
        Ok((Self(Mutex::new(socket)), config))
    }

    pub fn send(&self, message: &ChildMessage) {
        let frame = message.encode();
        let sent = frame.and_then(|frame| self.0.locked().write_all(&frame));
        if sent.is_err() {
            process::exit(1);
        }
    }

    pub fn send_and_exit(&self, message: &ChildMessage) -> ! {
        self.send(message);
        process::exit(0)
    }
}
