//! Verdicts without a running agent, from sources that keep sampling. Nothing is written.

use std::io;
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::{Duration, Instant};

use super::once::tracker_from_file;
use super::tracker::{HealthConfig, HealthTracker};
use crate::model::fault::Observation;
use crate::model::node::Node;
use crate::source::SourceConfig;
use crate::source::list::Sources;

pub(crate) struct ContinuousSample {
    sources: Sources,
    observations: Receiver<Observation>,
    tracker: HealthTracker,
}

impl ContinuousSample {
    pub fn start(config: &SourceConfig, health: &HealthConfig) -> io::Result<Self> {
        let tracker = tracker_from_file(config, health);
        let (sources, observations) = Sources::start(config)?;
        Ok(Self {
            sources,
            observations,
            tracker,
        })
    }

    /// Records the faults that the sources observe meanwhile.
    pub fn wait(&mut self, time: Duration) {
        let until = Instant::now() + time;
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            match self.observations.recv_timeout(left) {
                Ok(observation) => _ = self.tracker.memory.record(&observation),
                // If no source observes anything, the channel is closed.
                Err(_) => thread::sleep(until.saturating_duration_since(Instant::now())),
            }
        }
    }

    pub fn has_first_samples(&self) -> bool {
        self.sources.has_first_samples() && self.tracker.memory.is_log_read
    }

    /// Does not block.
    pub fn node(&mut self) -> Node {
        let mut node = self.sources.node();
        self.tracker.assess(&mut node);
        node
    }

    /// Closes the drivers, even if they hang.
    pub fn stop(self) {
        // A source that waits to send must not hold up its own end.
        drop(self.observations);
        self.sources.stop();
    }
}
