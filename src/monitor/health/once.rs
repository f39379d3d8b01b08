//! A verdict without a running agent: from one sample, the kernel log and the health file.

use std::io;
use std::time::{Duration, Instant};

use super::store::{HealthStore, StoreError};
use super::tracker::{HealthConfig, HealthTracker};
use crate::model::health::{Problem, Selector};
use crate::model::node::Node;
use crate::source::SourceConfig;
use crate::source::list::Sources;

/// The longest wait for a first sample, unless the source itself asks for more.
const FIRST_SAMPLE_TIMEOUT: Duration = Duration::from_secs(20);
const ANNOUNCE_WAIT_AFTER: Duration = Duration::from_secs(2);
const WAIT_STEP: Duration = Duration::from_millis(5);

pub(crate) struct OneSample<'a> {
    pub sources: &'a SourceConfig,
    pub health: &'a HealthConfig,
    /// The sample is then taken as far as it has got.
    pub deadline: Option<Instant>,
    /// Told once what the sample is waiting for, if that takes a while.
    pub announce: fn(&str),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ClearError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot take a sample: {0}")]
    Sample(#[from] io::Error),
}

impl OneSample<'_> {
    /// Starts the sources, takes their first samples, and closes the drivers. It writes nothing.
    pub fn take(&self) -> io::Result<Node> {
        let mut tracker = tracker_from_file(self.sources, self.health);
        let mut node = self.read(&mut tracker)?;
        tracker.assess(&mut node);
        Ok(node)
    }

    fn read(&self, tracker: &mut HealthTracker) -> io::Result<Node> {
        // Fast sources keep sampling, so that their readings are current when a slow one finishes.
        let mut config = self.sources.clone();
        config.interval = config.interval.min(Duration::from_secs(1));
        let (sources, observations) = Sources::start(&config)?;
        let started = Instant::now();
        let mut announce = Some(self.announce);
        let mut give_up_at = started + FIRST_SAMPLE_TIMEOUT;
        loop {
            if let Ok(observation) = observations.recv_timeout(WAIT_STEP) {
                tracker.memory.record(&observation);
            }
            let now = Instant::now();
            if let Some(awaited) = sources.awaited() {
                give_up_at = now + FIRST_SAMPLE_TIMEOUT;
                if let Some(announce) = announce.take_if(|_| now > started + ANNOUNCE_WAIT_AFTER) {
                    announce(awaited);
                }
            } else if sources.has_first_samples() && tracker.memory.is_log_read {
                break;
            }
            if now >= self.deadline.unwrap_or(give_up_at) {
                break;
            }
        }
        let node = sources.node();
        // A source that waits to send must not hold up its own end.
        drop(observations);
        sources.stop();
        Ok(node)
    }
}

/// A health file that cannot be read is logged and left as it is.
pub(super) fn tracker_from_file(sources: &SourceConfig, health: &HealthConfig) -> HealthTracker {
    let stored = HealthStore::new(&health.state_dir).load();
    let stored = stored.inspect_err(|error| log::warn!("{error}"));
    HealthTracker::new(health, sources, stored.unwrap_or_default())
}

/// Clears problems in the health file, and returns them. An agent that runs would overwrite it.
pub(crate) fn clear_without_agent(
    sample: &OneSample,
    selector: &Selector,
) -> Result<Vec<Problem>, ClearError> {
    let mut store = HealthStore::new(&sample.health.state_dir);
    let mut tracker = HealthTracker::new(sample.health, sample.sources, store.load()?);
    let mut node = sample.read(&mut tracker)?;
    let (cleared, _) = tracker.clear(selector, &mut node);
    if !cleared.is_empty() {
        store.save(tracker.memory.history)?;
    }
    Ok(cleared)
}
