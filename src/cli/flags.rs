//! Flags that several commands share.

use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::client::reporter::client::Client;

/// How a client command finds the agent.
#[derive(Debug, clap::Args)]
pub(super) struct ClientFlags {
    /// The agent's socket [default: /run/vramscope/agent.sock, else this user's own]
    #[arg(long = "ingest.socket", env = "VRAMSCOPE_INGEST_SOCKET", value_name = "PATH", value_parser = path())]
    pub socket: Option<PathBuf>,
    /// The agent's TCP listener, for clients that cannot reach its socket
    #[arg(
        long = "ingest.address",
        env = "VRAMSCOPE_INGEST_ADDRESS",
        value_name = "HOST:PORT"
    )]
    pub address: Option<String>,
    /// A file with the bearer token for --ingest.address
    #[arg(long = "ingest.token-file", env = "VRAMSCOPE_INGEST_TOKEN_FILE", value_name = "FILE", value_parser = path())]
    pub token_file: Option<PathBuf>,
}

impl ClientFlags {
    pub fn client(&self) -> Client {
        Client::new(
            self.socket.clone(),
            self.address.clone(),
            self.token_file.clone(),
        )
    }
}

/// Unlike clap's parser, this one accepts the empty path, which means "off" or "not set".
pub(super) fn path() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().map(PathBuf::from)
}

/// Templates and unit files write a variable with no value as an empty one, so that counts as not
/// set, except where it turns a source off.
pub(super) fn without_empty_variable(flag: clap::Arg) -> clap::Arg {
    const EMPTY_FOR_OFF: [&str; 5] = [
        "nvml.library",
        "path.kmsg",
        "path.pod-logs",
        "path.container-logs",
        "kubelet.socket",
    ];
    let value = flag.get_env().and_then(std::env::var_os);
    let turns_off = (flag.get_long()).is_some_and(|name| EMPTY_FOR_OFF.contains(&name));
    if value.is_some_and(|value| value.is_empty()) && !turns_off {
        return flag.env(None);
    }
    flag
}

/// The node's name: `NODE_NAME`, as the chart sets it, else the host name.
pub(super) fn node_name() -> String {
    let named = std::env::var("NODE_NAME")
        .ok()
        .filter(|name| !name.is_empty());
    named.unwrap_or_else(|| {
        rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned()
    })
}
