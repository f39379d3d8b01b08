//! What the agent knows about one NVIDIA GPU.

use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::Instant;

use super::protocol::{MissingReason, NvmlSample};
use crate::model::fault::Observation;
use crate::model::gpu::{Gpu, GpuIdentity, GpuState, ProcessList};
use crate::source::gpu::latest::LatestGpu;
use crate::source::gpu::peak::MemoryPeak;
use crate::source::gpu::state_reporter::StateReporter;
use crate::source::workload::Processes;

pub(super) struct TrackedGpu {
    pub latest: LatestGpu,
    /// The GPU's index in the current main child, if that child has the GPU.
    pub slot: Option<u32>,
    /// False while only the GPU's index or PCI address is known.
    pub identified: bool,
    /// False until the GPU has been up, asleep or down. Until then it is not exported.
    pub has_state: bool,
    pub missing_readings: Vec<(String, MissingReason)>,
    peak: MemoryPeak,
    reporter: StateReporter,
}

impl TrackedGpu {
    pub fn new(identity: GpuIdentity, now: Instant) -> Self {
        Self {
            slot: Some(identity.index),
            latest: LatestGpu::new(Gpu::new(Arc::new(identity), GpuState::Up), now),
            identified: false,
            has_state: false,
            missing_readings: Vec::new(),
            peak: MemoryPeak::default(),
            reporter: StateReporter::default(),
        }
    }

    pub fn identity(&self) -> &Arc<GpuIdentity> {
        &self.latest.gpu.identity
    }

    pub fn state(&self) -> &GpuState {
        &self.latest.gpu.state
    }

    pub fn is_down(&self) -> bool {
        matches!(self.state(), GpuState::Down(_))
    }

    pub fn is_working(&self) -> bool {
        self.has_state && matches!(self.state(), GpuState::Up | GpuState::Asleep)
    }

    /// Whether the driver lists processes and procfs has none of them.
    pub fn has_only_unnamed_processes(&self) -> bool {
        let processes = self.latest.gpu.processes();
        !processes.is_empty() && processes.iter().all(|process| process.info.name.is_none())
    }

    /// Sets the deadline for the GPU's next answer, unless it is down or has an earlier deadline.
    pub fn expect_by(&mut self, deadline: Instant) {
        if !self.is_down() {
            let current = self.latest.deadline.unwrap_or(deadline);
            self.latest.deadline = Some(current.min(deadline));
        }
    }

    /// Clears the deadline, and reports a GPU that went down or came back. True if `state` is new.
    pub fn set_state(&mut self, state: GpuState, observations: &SyncSender<Observation>) -> bool {
        let is_new = !self.has_state || *self.state() != state;
        self.has_state = true;
        self.latest.deadline = None;
        self.latest.gpu.state = state;
        self.latest.gpu.xids_watched &= self.is_working();
        self.reporter.report(&self.latest.gpu, observations);
        is_new
    }

    /// The fast readings of a late sample are dropped. The slower ones last longer, and are kept.
    pub fn store(&mut self, sample: NvmlSample, processes: &Processes, now: Instant) {
        let latest = &mut self.latest;
        let used = sample.readings.value.memory.map(|memory| memory.used);
        if !sample.is_late() {
            latest.readings_until = now + sample.readings.valid_for;
            latest.gpu.readings = Some(Arc::new(sample.readings.value));
            latest.gpu.memory_peak = used.map(|used| self.peak.record(now, used));
            latest.gpu.xids_watched = sample.xids_watched;
        }
        if let Some(usage) = sample.usage {
            latest.usage_until = now + usage.valid_for;
            latest.gpu.mig = usage.value.mig.map(Arc::new);
            latest.gpu.profile = usage.value.profile.map(Arc::new);
            latest.gpu.process_list = usage.value.processes.map(|listed| {
                let used = used.filter(|_| listed.complete);
                let mut list = ProcessList::new(listed.usages, used, |pid| processes.describe(pid));
                list.partial = !listed.complete;
                Arc::new(list)
            });
        }
        if let Some(details) = sample.details {
            latest.details_until = now + details.valid_for;
            latest.gpu.details = Some(Arc::new(details.value));
        }
        if let Some(missing) = sample.missing_readings {
            self.missing_readings = missing;
        }
    }
}
