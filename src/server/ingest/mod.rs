//! The ingest listeners. They have a thread of their own, so that no push delays a scrape.

mod bodies;
mod events;
mod health;
mod queries;

use std::sync::Arc;
use std::{io, net, os, thread};

use hyper::body::Incoming;
use hyper::header::{ALLOW, AUTHORIZATION, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::{Method, Request, StatusCode};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener, unix::UCred};

use self::bodies::Bodies;
use self::health::HealthRoute;
use super::connections::{self, Activity, Connection, CountDrop, Response, Shutdown};
use super::listen::{ListenAddress, ListenError};
use crate::client::reporter::client::PID_HEADER;
use crate::ingest::{self, Refusal, Route};
use crate::model::pushed::{Owner, Peer};
use crate::model::workload::Workload;
use crate::monitor::{Monitor, Placement, placement};

/// Enough for the longest token and the longest query, all of it escaped.
const MAX_HEAD_BYTES: usize = 10 << 10;
/// A killed job's connection stays open while the agent waits for the kernel's line, and a whole
/// array of jobs can be killed at once.
const MAX_CONNECTIONS: usize = 1024;

pub(crate) struct TcpIngest {
    pub address: ListenAddress,
    pub token: Option<String>,
}

/// The listener, and the token that its clients must send.
type BoundTcpIngest = (net::TcpListener, Option<String>);

impl TcpIngest {
    pub(crate) fn bind(self) -> Result<BoundTcpIngest, ListenError> {
        Ok((self.address.bind("--ingest.listen-address")?, self.token))
    }
}

/// The other end of a connection.
struct IngestPeer {
    owner: Owner,
    pid: Option<u32>,
    placement: Placement,
}

pub(crate) struct IngestServer {
    monitor: Arc<Monitor>,
    bodies: Bodies,
    /// Required on TCP, and never on the socket.
    tcp_token: Option<String>,
    count_drop: CountDrop,
    shutdown: Shutdown,
}

impl IngestServer {
    pub fn start(
        socket: os::unix::net::UnixListener,
        tcp: Option<BoundTcpIngest>,
        monitor: Arc<Monitor>,
        count_drop: CountDrop,
    ) -> io::Result<Arc<Self>> {
        let (tcp, tcp_token) = tcp.unzip();
        let server = Arc::new(Self {
            monitor,
            bodies: Bodies::new(),
            tcp_token: tcp_token.flatten(),
            count_drop,
            shutdown: Shutdown::default(),
        });
        let runtime = super::runtime::single_threaded_runtime()?;
        let context = runtime.enter();
        let socket = UnixListener::from_std(socket)?;
        runtime.spawn(server.clone().accept_on_socket(socket));
        if let Some(tcp) = tcp {
            log::info!("taking records over TCP on http://{}/", tcp.local_addr()?);
            runtime.spawn(server.clone().accept_on_tcp(TcpListener::from_std(tcp)?));
        }
        drop(context);
        let run = move || runtime.block_on(std::future::pending::<()>());
        thread::Builder::new().name("ingest".into()).spawn(run)?;
        Ok(server)
    }

    pub async fn stop(&self) {
        self.shutdown.finish().await;
    }

    async fn accept_on_socket(self: Arc<Self>, listener: UnixListener) {
        let accept = || async {
            let (stream, _) = listener.accept().await?;
            let peer = self.socket_peer(stream.peer_cred()?);
            let user = peer.owner.user_key();
            Ok(((stream, peer), user))
        };
        let serve = |(stream, peer), connection| self.clone().serve(stream, connection, peer);
        let (count_drop, stopping) = (self.count_drop.clone(), self.shutdown.signal());
        connections::accept_loop(accept, MAX_CONNECTIONS, count_drop, stopping, serve).await;
    }

    fn socket_peer(&self, credentials: UCred) -> IngestPeer {
        // The kernel gives pid 0 for a peer outside the agent's PID namespace.
        let pid = credentials
            .pid()
            .filter(|&pid| pid > 0)
            .map(i32::unsigned_abs);
        let processes = &self.monitor.sources.processes;
        let workload = pid.map(|pid| processes.describe_peer(pid).workload);
        let owner = Owner {
            peer: Peer::User(credentials.uid()),
            workload: workload.unwrap_or_default(),
        };
        let placement = pid.map_or(Placement::Unknown, |pid| placement(pid, &owner.workload));
        IngestPeer {
            owner,
            pid,
            placement,
        }
    }

    async fn accept_on_tcp(self: Arc<Self>, listener: TcpListener) {
        let serve = |(stream, address): (TcpStream, net::SocketAddr), connection| {
            let owner = Owner {
                peer: Peer::Address(address.ip().to_canonical()),
                workload: Workload::default(),
            };
            let peer = IngestPeer {
                owner,
                pid: None,
                placement: Placement::Unknown,
            };
            self.clone().serve(stream, connection, peer)
        };
        let accept = || connections::accept_tcp(&listener);
        let (count_drop, stopping) = (self.count_drop.clone(), self.shutdown.signal());
        connections::accept_loop(accept, MAX_CONNECTIONS, count_drop, stopping, serve).await;
    }

    async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        connection: Connection,
        peer: IngestPeer,
    ) {
        let activity = connection.activity.clone();
        let answer = |request| self.answer(&peer, &activity, request);
        connection.serve_http(stream, MAX_HEAD_BYTES, answer).await;
    }

    async fn answer(
        &self,
        peer: &IngestPeer,
        activity: &Activity,
        request: Request<Incoming>,
    ) -> Response {
        let IngestPeer { owner, pid, .. } = peer;
        let (head, mut body) = request.into_parts();
        let outcome = async {
            if let (Peer::Address(_), Some(token)) = (owner.peer, &self.tcp_token)
                && !has_token(head.headers.get(AUTHORIZATION), token)
            {
                return Err(Refusal::Unauthorized);
            }
            let placed_pid = pid.filter(|_| peer.placement == Placement::Known);
            if let Some(answer) = queries::answer(&self.monitor, owner, placed_pid, &head) {
                return answer;
            }
            match HealthRoute::at(&head.method, head.uri.path()) {
                Some(HealthRoute::Verdict) => {
                    return Ok(json_response(
                        StatusCode::OK,
                        &health::verdict(&self.monitor),
                    ));
                }
                Some(HealthRoute::Clear) => {
                    // A peer that is hidden by `hidepid` has an unknown place, and may be the node's root.
                    let pid = pid.filter(|_| peer.placement != Placement::UnnamedContainer);
                    health::authorize(&self.monitor, owner, pid)?;
                    let (bytes, _permit) = self.bodies.read(&mut body, owner.user_key()).await?;
                    activity.request_received();
                    let reply = health::clear(self.monitor.clone(), &bytes).await?;
                    return Ok(json_response(StatusCode::OK, &reply));
                }
                None => {}
            }
            let route = Route::at(head.uri.path()).ok_or(Refusal::NoSuchRoute)?;
            if head.method != Method::POST {
                return Err(Refusal::WrongMethod);
            }
            let origin = ingest::origin(head.uri.query().unwrap_or(""), owner.clone(), *pid)?;
            let stated_pid = head.headers.get(PID_HEADER).map(HeaderValue::as_bytes);
            let stated_pid = stated_pid.map(ingest::stated_pid).transpose()?;
            // The head keeps its read buffer alive, and the body may take long to arrive.
            drop(head);
            let (bytes, _permit) = self.bodies.read(&mut body, owner.user_key()).await?;
            activity.request_received();
            let reply = self
                .monitor
                .accept(route, origin, stated_pid, bytes)
                .await?;
            Ok(json_response(StatusCode::ACCEPTED, &reply))
        };
        match outcome.await {
            Ok(response) => response,
            Err(refusal) => {
                self.monitor.state.count_refused(&refusal);
                tokio::spawn(bodies::discard(body));
                refusal_response(&refusal)
            }
        }
    }
}

fn has_token(authorization: Option<&HeaderValue>, token: &str) -> bool {
    let sent = authorization.and_then(|header| header.to_str().ok()?.split_once(' '));
    sent.is_some_and(|(scheme, sent)| {
        // Comparing digests keeps the token's length secret too.
        let [sent, token] = [sent.trim(), token].map(|text| digest(&SHA256, text.as_bytes()));
        scheme.eq_ignore_ascii_case("bearer") && sent.as_ref().ct_eq(token.as_ref()).into()
    })
}

fn json_response(status: StatusCode, body: &Value) -> Response {
    connections::response(status, "application/json", format!("{body}\n"))
}

fn refusal_response(refusal: &Refusal) -> Response {
    let (status, reason) = refusal.status_and_reason();
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
    let body = json!({ "error": refusal.to_string(), "reason": reason });
    let response = json_response(status, &body);
    let (name, value) = match refusal {
        Refusal::Unauthorized => (WWW_AUTHENTICATE, "Bearer"),
        Refusal::WrongMethod => (ALLOW, "POST"),
        Refusal::Unavailable(_) => (RETRY_AFTER, "5"),
        _ => return response,
    };
    connections::with_header(response, name, value)
}
