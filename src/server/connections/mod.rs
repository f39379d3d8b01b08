//! Accepting and serving HTTP connections, so that idle and slow clients cannot crowd out others.

mod response_memory;

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use self::response_memory::ResponseMemory;

const MAX_CONNECTIONS: u64 = 512;
const FIRST_REQUEST_WITHIN: Duration = Duration::from_secs(10);
/// Counted from the start of the previous request. Longer than the usual scrape intervals.
const NEXT_REQUEST_WITHIN: Duration = Duration::from_secs(70);

pub(crate) type Response = hyper::Response<Bytes>;

pub(crate) fn response(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    with_header(response, CONTENT_TYPE, content_type)
}

pub(crate) fn with_header(
    mut response: Response,
    name: HeaderName,
    value: &'static str,
) -> Response {
    response
        .headers_mut()
        .insert(name, HeaderValue::from_static(value));
    response
}

/// Asks the listeners to finish their requests, and waits until they have.
#[derive(Default)]
pub(crate) struct Shutdown(watch::Sender<bool>);

impl Shutdown {
    pub fn signal(&self) -> watch::Receiver<bool> {
        self.0.subscribe()
    }

    pub async fn finish(&self) {
        self.0.send_replace(true);
        self.0.closed().await;
    }
}

/// The listener's state that one accepted connection needs.
pub(crate) struct Connection {
    /// When the connection was accepted, and then when its last request began.
    active_at: watch::Sender<Instant>,
    close: Arc<Notify>,
    responses: Arc<ResponseMemory>,
    stopping: watch::Receiver<bool>,
}

impl Connection {
    /// `max_head_bytes` also limits the buffers that a slow client can keep allocated.
    pub async fn serve_http<F: Future<Output = Response>>(
        mut self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        max_head_bytes: usize,
        answer: impl Fn(Request<Incoming>) -> F,
    ) {
        let service = service_fn(|request| {
            self.active_at.send_replace(Instant::now());
            let answering = answer(request);
            async {
                // Old bodies must be freed before a new one is built.
                self.responses.enforce_limit().await;
                let track = |body| Full::new(self.responses.track(body, &self.close));
                let response = answering.await.map(track);
                self.responses.close_oldest();
                Ok::<_, Infallible>(response)
            }
        });
        let mut http = http1::Builder::new();
        // Simple clients close their side as soon as they have written the request.
        http.max_buf_size(max_head_bytes).half_close(true);
        let mut serving = pin!(http.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            biased;
            _ = serving.as_mut() => return,
            _ = self.stopping.changed() => serving.as_mut().graceful_shutdown(),
        }
        let _ = serving.await;
    }
}

/// Accepts until `stopping`. At the limit, a new connection closes the one idle for longest.
pub(crate) async fn accept_loop<S, A, F>(
    accept: impl Fn() -> A,
    mut stopping: watch::Receiver<bool>,
    serve: impl Fn(S, Connection) -> F,
) where
    A: Future<Output = io::Result<S>>,
    F: Future<Output = ()> + Send + 'static,
{
    // Three listeners leave a quarter of the descriptors to the rest of the agent.
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let limit = (descriptors / 4).clamp(1, MAX_CONNECTIONS);
    let mut tasks = JoinSet::new();
    let responses = Arc::<ResponseMemory>::default();
    let mut open: Vec<(watch::Receiver<Instant>, AbortHandle)> = Vec::new();
    // This descriptor is closed when descriptors run out, so that one client can still be served.
    let mut spare = File::open("/dev/null").ok();
    loop {
        let accepted = tokio::select! {
            biased;
            _ = stopping.changed() => break,
            Some(_) = tasks.join_next() => {
                open.retain(|(_, task)| !task.is_finished());
                spare = spare.or_else(|| File::open("/dev/null").ok());
                continue;
            }
            accepted = accept() => accepted,
        };
        match accepted {
            Ok(stream) => {
                if open.len() as u64 >= limit {
                    close_longest_idle(&mut open, Duration::ZERO);
                }
                let (sender, active_at) = watch::channel(Instant::now());
                let close = Arc::new(Notify::new());
                let connection = Connection {
                    active_at: sender,
                    close: close.clone(),
                    responses: responses.clone(),
                    stopping: stopping.clone(),
                };
                let serving = until_closed(serve(stream, connection), active_at.clone(), close);
                open.push((active_at, tasks.spawn(serving)));
                // A flood of connections must not keep those already accepted from being served.
                tokio::task::yield_now().await;
            }
            Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                if spare.take().is_none() {
                    // This error comes even if no client is waiting, so keep recent requests.
                    close_longest_idle(&mut open, Duration::from_secs(1));
                    sleep(Duration::from_millis(10)).await;
                }
            }
            Err(_) => sleep(Duration::from_millis(10)).await,
        }
    }
    while tasks.join_next().await.is_some() {}
}

fn close_longest_idle(open: &mut Vec<(watch::Receiver<Instant>, AbortHandle)>, min_idle: Duration) {
    let since = open.iter().map(|(active_at, _)| *active_at.borrow());
    if let Some((index, since)) = since.enumerate().min_by_key(|&(_, since)| since)
        && since.elapsed() >= min_idle
    {
        open.swap_remove(index).1.abort();
    }
}

/// Runs `serving` until the connection has been idle for too long, or `close` is notified.
async fn until_closed(
    serving: impl Future<Output = ()>,
    mut active_at: watch::Receiver<Instant>,
    close: Arc<Notify>,
) {
    let idle_timeout = async {
        let mut allowed = FIRST_REQUEST_WITHIN;
        while let Ok(Ok(())) = timeout(allowed, active_at.changed()).await {
            allowed = NEXT_REQUEST_WITHIN;
        }
    };
    tokio::select! {
        biased;
        () = close.notified() => {}
        () = serving => {}
        () = idle_timeout => {}
    }
}
