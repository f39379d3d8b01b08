//! A blocking HTTP client for the agent, without the agent's dependencies.

use std::fmt::Write as _;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::socket;

/// Enough for the document of a node with thousands of processes.
const MAX_REPLY_BYTES: u64 = 16 << 20;
/// Says that a request's records describe the process that sends them. It is a header because
/// older agents refuse an unknown query parameter.
pub(crate) const PID_HEADER: &str = "Vramscope-Pid";

/// Over TCP the agent cannot identify a client's workload, so the client sends these labels.
const WORKLOAD_VARIABLES: [(&str, &str); 4] = [
    ("k8s_namespace_name", "VRAMSCOPE_K8S_NAMESPACE_NAME"),
    ("k8s_pod_name", "VRAMSCOPE_K8S_POD_NAME"),
    ("k8s_container_name", "VRAMSCOPE_K8S_CONTAINER_NAME"),
    ("slurm_job_id", "SLURM_JOB_ID"),
];

#[derive(Debug, Clone)]
pub(crate) enum Client {
    /// The shared socket, then the private ones.
    DefaultSockets,
    Socket(PathBuf),
    Tcp {
        address: String,
        token_file: Option<PathBuf>,
    },
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum SendError {
    /// Nothing was sent.
    #[error("no agent at {place}: {cause}")]
    NoAgent { place: String, cause: io::Error },
    #[error("cannot read the token in {}: {cause}", path.display())]
    Token { path: PathBuf, cause: io::Error },
    /// The agent may or may not have accepted the request.
    #[error("the agent did not answer: {0}")]
    NoAnswer(io::Error),
    #[error("the agent answered {status}: {cause}")]
    Refused { status: u16, cause: String },
    #[error("the record cannot be written as JSON: {0}")]
    Json(#[from] serde_json::Error),
}

impl SendError {
    /// Whether the record itself is at fault, so that sending it again cannot succeed.
    pub fn is_bad_record(&self) -> bool {
        matches!(self, Self::Refused { status, .. } if [400, 413, 422].contains(status))
            || matches!(self, Self::Json(_))
    }
}

impl Client {
    /// If both a socket and an address are set, the socket is used.
    pub fn new(
        socket: Option<PathBuf>,
        address: Option<String>,
        token_file: Option<PathBuf>,
    ) -> Self {
        let is_set = |path: &PathBuf| !path.as_os_str().is_empty();
        let address = address.filter(|address| !address.is_empty());
        match (socket.filter(is_set), address) {
            (Some(socket), _) => Self::Socket(socket),
            (None, Some(address)) => Self::Tcp {
                address,
                token_file: token_file.filter(is_set),
            },
            (None, None) => Self::DefaultSockets,
        }
    }

    pub fn from_env() -> Self {
        Self::new(
            env::var_os("VRAMSCOPE_INGEST_SOCKET").map(PathBuf::from),
            env::var("VRAMSCOPE_INGEST_ADDRESS").ok(),
            env::var_os("VRAMSCOPE_INGEST_TOKEN_FILE").map(PathBuf::from),
        )
    }

    /// Returns the body of the agent's 200 or 202 response. `timeout` applies to each step separately.
    pub fn post(
        &self,
        route: &str,
        query: &[(&str, &str)],
        body: &[u8],
        timeout: Duration,
    ) -> Result<serde_json::Value, SendError> {
        self.request("POST", route, query, body, timeout)
    }

    /// As [`Self::post`], for records that end with this process.
    pub fn post_own(
        &self,
        route: &str,
        query: &[(&str, &str)],
        body: &[u8],
        timeout: Duration,
    ) -> Result<serde_json::Value, SendError> {
        let header = format!("{PID_HEADER}: {}\r\n", std::process::id());
        self.send(format!("POST {route}"), query, &header, body, timeout)
    }

    /// As [`Self::post`], with any method.
    pub fn request(
        &self,
        method: &str,
        route: &str,
        query: &[(&str, &str)],
        body: &[u8],
        timeout: Duration,
    ) -> Result<serde_json::Value, SendError> {
        self.send(format!("{method} {route}"), query, "", body, timeout)
    }

    fn send(
        &self,
        mut target: String,
        query: &[(&str, &str)],
        headers: &str,
        body: &[u8],
        timeout: Duration,
    ) -> Result<serde_json::Value, SendError> {
        for (name, value) in query {
            push_parameter(&mut target, name, value);
        }
        match self {
            Self::DefaultSockets => exchange(connect_default(timeout)?, &target, headers, body),
            Self::Socket(path) => {
                let stream = connect_unix(path, timeout).map_err(no_agent(path.display()))?;
                exchange(stream, &target, headers, body)
            }
            Self::Tcp {
                address,
                token_file,
            } => {
                for (label, variable) in WORKLOAD_VARIABLES {
                    if let Some(value) = env::var(variable).ok().filter(|value| !value.is_empty()) {
                        push_parameter(&mut target, label, &value);
                    }
                }
                let token = token_file.as_deref().map(authorization).transpose()?;
                let stream = connect_tcp(address, timeout).map_err(no_agent(address))?;
                exchange(
                    stream,
                    &target,
                    &(token.unwrap_or_default() + headers),
                    body,
                )
            }
        }
    }
}

fn no_agent(place: impl ToString) -> impl FnOnce(io::Error) -> SendError {
    let place = place.to_string();
    |cause| SendError::NoAgent { place, cause }
}

fn authorization(token_file: &Path) -> Result<String, SendError> {
    let path = token_file.to_owned();
    let token = read_token(token_file).map_err(|cause| SendError::Token { path, cause })?;
    Ok(format!("Authorization: Bearer {token}\r\n"))
}

/// Reads a bearer token, without the byte order mark or line ending that an editor may add.
pub(crate) fn read_token(path: &Path) -> io::Result<String> {
    const MAX_BYTES: usize = 4096;
    let mut text = String::new();
    fs::File::open(path)?
        .take(MAX_BYTES as u64 + 1)
        .read_to_string(&mut text)?;
    let token = text.trim_start_matches('\u{feff}').trim();
    if text.len() > MAX_BYTES
        || token.is_empty()
        || !token.bytes().all(|byte| byte.is_ascii_graphic())
    {
        let rule = format!("a token is one word of printable ASCII, at most {MAX_BYTES} bytes");
        return Err(io::Error::new(ErrorKind::InvalidData, rule));
    }
    Ok(token.to_owned())
}

fn push_parameter(target: &mut String, name: &str, value: &str) {
    target.push(if target.contains('?') { '&' } else { '?' });
    target.push_str(name);
    target.push('=');
    for byte in value.bytes() {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            target.push(char::from(byte));
        } else {
            let _ = write!(target, "%{byte:02X}");
        }
    }
}

fn connect_default(timeout: Duration) -> Result<UnixStream, SendError> {
    let mut stream = connect_unix(Path::new(socket::SHARED), timeout);
    for path in socket::private_paths().filter(|path| socket::is_in_private_folder(path)) {
        stream =
            stream.or_else(|first_error| connect_unix(&path, timeout).map_err(|_| first_error));
    }
    let place = format!("{} or this user's own socket", socket::SHARED);
    stream.map_err(no_agent(place))
}

/// `UnixStream::connect` would wait for ever on a stopped agent whose backlog is full.
pub(crate) fn connect_unix(path: &Path, timeout: Duration) -> io::Result<UnixStream> {
    let flags = SocketFlags::CLOEXEC;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    set_socket_timeout(&socket, Timeout::Send, Some(timeout))?;
    set_socket_timeout(&socket, Timeout::Recv, Some(timeout))?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    Ok(socket.into())
}

fn connect_tcp(address: &str, timeout: Duration) -> io::Result<TcpStream> {
    let mut failure = io::Error::from(ErrorKind::AddrNotAvailable);
    let host_and_port = address.trim_start_matches("http://").trim_end_matches('/');
    for address in host_and_port.to_socket_addrs()? {
        match TcpStream::connect_timeout(&address, timeout) {
            Ok(stream) => {
                stream.set_read_timeout(Some(timeout))?;
                stream.set_write_timeout(Some(timeout))?;
                return Ok(stream);
            }
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn exchange(
    mut stream: impl Read + Write,
    method_and_target: &str,
    extra_headers: &str,
    body: &[u8],
) -> Result<serde_json::Value, SendError> {
    let head = format!(
        "{method_and_target} HTTP/1.1\r\nHost: vramscope\r\nConnection: close\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n{extra_headers}\r\n",
        body.len()
    );
    // The agent may reject the request and close before reading the body, so read the reply anyway.
    let sent = stream
        .write_all(head.as_bytes())
        .and_then(|()| stream.write_all(body));
    let mut reply = Vec::new();
    let received = stream.take(MAX_REPLY_BYTES).read_to_end(&mut reply);
    let Some((status, json)) = parse_reply(&reply) else {
        sent.and(received).map_err(SendError::NoAnswer)?;
        return Err(SendError::NoAnswer(ErrorKind::UnexpectedEof.into()));
    };
    if matches!(status, 200 | 202) {
        return Ok(json);
    }
    let cause = json["error"].as_str().unwrap_or("no reason given");
    Err(SendError::Refused {
        status,
        cause: cause.replace(char::is_control, " "),
    })
}

fn parse_reply(reply: &[u8]) -> Option<(u16, serde_json::Value)> {
    let (head, body) = str::from_utf8(reply).ok()?.split_once("\r\n\r\n")?;
    let status = head.strip_prefix("HTTP/1.")?.split(' ').nth(1)?;
    let json = serde_json::from_str(body).unwrap_or_default();
    Some((status.parse().ok()?, json))
}
