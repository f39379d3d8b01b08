//! The list of sources, which are started and read together.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::gpu::{amd, nvidia};
use super::interface::{Source, SourceContext, all_gpus};
use super::status::StatusTracker;
use super::workload::{self, Processes};
use super::{SourceConfig, host, kmsg};
use crate::model::fault::Observation;
use crate::model::gpu::Gpu;
use crate::model::node::Node;
use crate::model::workload::Workload;

type StartSource = fn(&SourceContext) -> io::Result<Arc<dyn Source>>;

/// In the order in which `doctor` shows them. GPU vendors come before `workload`, which reads them.
const SOURCES: &[StartSource] = &[
    nvidia::start,
    amd::start,
    host::start,
    kmsg::start,
    workload::start,
];

const MAX_QUEUED_OBSERVATIONS: usize = 256;
/// The longest wait for a first sample, unless the source itself asks for more.
const FIRST_SAMPLE_TIMEOUT: Duration = Duration::from_secs(20);
const ANNOUNCE_WAIT_AFTER: Duration = Duration::from_secs(2);
const WAIT_STEP: Duration = Duration::from_millis(5);

pub(crate) struct Sources {
    pub processes: Arc<Processes>,
    all: Vec<Arc<dyn Source>>,
}

impl Sources {
    /// The receiver yields the faults that the sources observe. The caller may drop it.
    pub fn start(config: &SourceConfig) -> io::Result<(Self, Receiver<Observation>)> {
        let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_OBSERVATIONS);
        let mut context = SourceContext {
            config: config.clone(),
            processes: Arc::new(Processes::new(config)),
            observations: sender,
            gpu_sources: Vec::new(),
        };
        let mut all = Vec::new();
        for start in SOURCES {
            let source = start(&context)?;
            if source.gpus().is_some() {
                context.gpu_sources.push(source.clone());
            }
            all.push(source);
        }
        let processes = context.processes;
        Ok((Self { processes, all }, receiver))
    }

    /// Starts the sources, takes their first samples, and closes the drivers. If that takes a while,
    /// `announce` is told once what it is waiting for.
    pub fn sample_once(config: &SourceConfig, announce: impl FnOnce(&str)) -> io::Result<Node> {
        // Fast sources keep sampling, so that their readings are current when a slow one finishes.
        let mut config = config.clone();
        config.interval = config.interval.min(Duration::from_secs(1));
        let (sources, _) = Self::start(&config)?;
        let started = Instant::now();
        let mut announce = Some(announce);
        while let Some(awaited) = sources.all.iter().find_map(|source| source.awaited()) {
            if let Some(announce) = announce.take_if(|_| started.elapsed() > ANNOUNCE_WAIT_AFTER) {
                announce(awaited);
            }
            thread::sleep(WAIT_STEP);
        }
        sources.wait_for_first_samples(FIRST_SAMPLE_TIMEOUT);
        let node = sources.node();
        sources.stop();
        Ok(node)
    }

    /// Closes the drivers for a while, so that they can be upgraded or a GPU can be reset.
    pub fn release(&self) {
        self.all.iter().for_each(|source| source.release());
    }

    /// Closes the drivers for good, even if they hang.
    pub fn stop(&self) {
        self.all.iter().for_each(|source| source.stop());
    }

    /// Whether the workload has held or used a GPU. This may wait for a search of the cgroups.
    pub fn is_gpu_workload(&self, workload: &Workload) -> bool {
        let mut sources = self.all.iter();
        sources.any(|source| source.is_gpu_workload(workload))
    }

    pub fn gpus(&self) -> Vec<Gpu> {
        all_gpus(&self.all)
    }

    /// The sources' current readings. Does not block.
    pub fn node(&self) -> Node {
        let mut node = Node {
            time: chrono::Utc::now(),
            sources: self.trackers().filter_map(StatusTracker::status).collect(),
            gpus: self.gpus(),
            ..Node::default()
        };
        self.all.iter().for_each(|source| source.fill(&mut node));
        node
    }

    pub fn wait_for_first_samples(&self, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        for tracker in self.trackers() {
            tracker.wait_for_first_report(deadline);
        }
    }

    fn trackers(&self) -> impl Iterator<Item = &StatusTracker> {
        self.all.iter().flat_map(|source| source.trackers())
    }
}
