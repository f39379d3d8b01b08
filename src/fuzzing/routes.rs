//! The ingest routes without a listener, for the fuzzer.

use std::future::ready;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

use crate::export::events::EventSink;
use crate::export::otlp::OtlpConfig;
use crate::ingest::{Refusal, Route};
use crate::model::node::Node;
use crate::model::pushed::Origin;
use crate::monitor::Monitor;
use crate::monitor::health::{HealthStore, HealthTracker};
use crate::server::runtime::single_threaded_runtime;
use crate::source::SourceConfig;
use crate::source::list::Sources;
use crate::state::node::NodeState;
use crate::state::pushed::IngestLimits;

const LIMITS: IngestLimits = IngestLimits {
    ttl: Duration::from_secs(3600),
    max_devices: 12,
    max_devices_per_owner: 8,
};

/// Its sources find nothing, and its events go to standard output.
pub(super) struct UnservedRoutes {
    monitor: Monitor,
    runtime: Runtime,
}

fn empty_state() -> NodeState {
    NodeState::new(LIMITS, Duration::ZERO, Instant::now())
}

impl UnservedRoutes {
    pub fn start() -> io::Result<Self> {
        let nowhere = || PathBuf::from("/dev/null/nothing");
        let otlp = OtlpConfig::from_env("node").map_err(io::Error::other)?;
        if otlp.sends_logs() {
            return Err(io::Error::other("unset the OTEL_* variables"));
        }
        let events = EventSink::start(&otlp, &nowhere(), 0)?;
        let config = SourceConfig {
            skipped: Default::default(),
            interval: LIMITS.ttl,
            nvml_library: PathBuf::new(),
            procfs: nowhere(),
            sysfs: nowhere(),
            kmsg: PathBuf::new(),
            pod_logs: PathBuf::new(),
            container_logs: PathBuf::new(),
            kubelet_socket: PathBuf::new(),
            job_mapping: PathBuf::new(),
        };
        let (sources, _) = Sources::start(&config)?;
        let health = HealthTracker::new(&Default::default(), &config, Default::default());
        let store = HealthStore::new(&nowhere());
        Ok(Self {
            monitor: Monitor::new(sources, empty_state(), events, health, store),
            runtime: single_threaded_runtime()?,
        })
    }

    pub fn reset(&mut self) {
        self.monitor.state = empty_state();
    }

    /// A failed job counts as accepted as soon as the agent starts to wait for the kernel log.
    pub fn post(&self, path: &str, origin: &Origin, body: &[u8]) -> Result<(), Refusal> {
        let route = Route::at(path).ok_or(Refusal::NoSuchRoute)?;
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                outcome = self.monitor.accept(route, origin.clone(), None, body.to_vec()) => outcome.map(drop),
                () = ready(()), if path == "/v1/jobs" => Ok(()),
            }
        })
    }

    pub fn node(&self) -> Node {
        Node::clone(&self.monitor.state.node(Instant::now(), Node::default))
    }
}
