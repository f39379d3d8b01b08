//! What the monitor's threads and the ingest routes share.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::wakeup::Wakeup;
use crate::export::events::EventSink;
use crate::model::fault::CountedKill;
use crate::model::node::{Activity, Node};
use crate::source::host;
use crate::source::list::Sources;
use crate::source::workload::Liveness;
use crate::state::faults::Recent;
use crate::state::jobs::RunningJobs;
use crate::state::node::NodeState;
use crate::state::oom_limits::OomRateLimiter;

pub(crate) struct Monitor {
    pub sources: Sources,
    pub state: NodeState,
    pub events: EventSink,
    pub(super) jobs: Mutex<RunningJobs<Liveness>>,
    pub(super) oom_limits: Mutex<OomRateLimiter>,
    /// Counted kills whose event waits for the kernel log or for a job's end.
    pub(super) waiting_kills: Mutex<Recent<CountedKill>>,
    /// Held while a large report is turned into events.
    pub(super) large_report: tokio::sync::Mutex<()>,
    /// Requested for each heartbeat and each counted kill.
    pub(super) check_unreported: Wakeup,
    /// Requested for each stored record.
    pub(super) check_endings: Wakeup,
}

impl Monitor {
    pub fn new(sources: Sources, state: NodeState, events: EventSink) -> Self {
        Self {
            sources,
            state,
            events,
            jobs: Mutex::new(RunningJobs::new()),
            oom_limits: Mutex::default(),
            waiting_kills: Mutex::default(),
            large_report: tokio::sync::Mutex::default(),
            check_unreported: Wakeup::default(),
            check_endings: Wakeup::default(),
        }
    }

    pub fn node(&self) -> Arc<Node> {
        self.state.node(Instant::now(), || Node {
            activity: Some(Activity {
                delivery: self.events.counts(),
                process: host::agent_process(),
                ..Activity::default()
            }),
            ..self.sources.node()
        })
    }
}
