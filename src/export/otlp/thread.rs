//! A thread with its own runtime, so that a slow receiver delays nothing else.

use std::io;
use std::sync::{Mutex, mpsc};
use std::time::Instant;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use crate::sync::Lock;

pub(crate) struct ExportThread {
    stop: watch::Sender<bool>,
    /// This channel closes when the work has ended.
    ended: Mutex<mpsc::Receiver<()>>,
}

pub(crate) struct StopSignal(watch::Receiver<bool>);

impl StopSignal {
    /// Runs `work`, or returns `None` if a stop is requested first.
    pub async fn unless_requested<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            _ = self.0.wait_for(|&stop| stop) => None,
            done = work => Some(done),
        }
    }
}

impl ExportThread {
    pub fn spawn(
        name: &str,
        work: impl AsyncFnOnce(StopSignal) + Send + 'static,
    ) -> io::Result<Self> {
        let runtime = runtime()?;
        let (stop, requested) = watch::channel(false);
        let (running, ended) = mpsc::channel();
        std::thread::Builder::new()
            .name(name.into())
            .spawn(move || {
                runtime.block_on(work(StopSignal(requested)));
                drop(running);
            })?;
        Ok(Self {
            stop,
            ended: ended.into(),
        })
    }

    pub fn stop(&self, deadline: Instant) {
        self.stop.send_replace(true);
        let _ = self
            .ended
            .locked()
            .recv_timeout(deadline.saturating_duration_since(Instant::now()));
    }
}

pub(super) fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(1)
        .build()
}
