//! The NVIDIA GPUs that the agent has seen. The registry outlives the child processes, so a lost
//! GPU keeps its identity.

use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use chrono::Utc;

use super::protocol::{DriverError, RoundResult};
use super::tracked::TrackedGpu;
use crate::model::fault::Observation;
use crate::model::gpu::{GpuIdentity, GpuState, PciAddress, Vendor};
use crate::source::gpu::latest::LatestGpu;
use crate::source::interface::SourceContext;
use crate::source::sample_lifetime;
use crate::source::workload::Processes;

pub(super) const NO_ANSWER: &str = "it does not answer";
/// How long a GPU may go without a sample while a child starts or is replaced.
pub(super) const START_GRACE: Duration = Duration::from_secs(3);

pub(super) struct GpuRegistry {
    gpus: Vec<TrackedGpu>,
    /// The indices of GPUs that the agent has never had permission to open.
    pub forbidden: Vec<u32>,
    /// Something that `diagnosis::caveats` describes has changed.
    pub caveats_changed: bool,
    pub processes: Arc<Processes>,
    interval: Duration,
    observations: SyncSender<Observation>,
}

impl GpuRegistry {
    pub fn new(context: &SourceContext) -> Self {
        Self {
            gpus: Vec::new(),
            forbidden: Vec::new(),
            caveats_changed: false,
            processes: context.processes.clone(),
            interval: context.config.interval,
            observations: context.observations.clone(),
        }
    }

    pub fn gpus(&self) -> &[TrackedGpu] {
        &self.gpus
    }

    /// The GPUs to export, in the order of their indices.
    pub fn latest(&self) -> Vec<LatestGpu> {
        let with_state = self.gpus.iter().filter(|gpu| gpu.has_state);
        let mut latest: Vec<_> = with_state.map(|gpu| gpu.latest.clone()).collect();
        latest.sort_by_key(|latest| latest.gpu.identity.index);
        latest
    }

    /// Matches a new child's slots to known GPUs by PCI address, or else by index. The match is
    /// provisional until the child identifies each GPU.
    pub fn assign_slots(&mut self, slots: &[Option<PciAddress>], now: Instant) {
        self.forbidden.clear();
        self.gpus.iter_mut().for_each(|gpu| gpu.slot = None);
        for (index, &address) in (0..).zip(slots) {
            let mut unassigned = self.gpus.iter_mut().filter(|gpu| gpu.slot.is_none());
            let known = unassigned.find(|gpu| match address.zip(gpu.identity().pci) {
                Some((expected, known)) => expected == known,
                None => gpu.identity().index == index,
            });
            match known {
                Some(gpu) => gpu.slot = Some(index),
                None => self.gpus.push(unidentified(index, address, now)),
            }
        }
        self.gpus.retain(|gpu| gpu.slot.is_some() || gpu.identified);
        self.expect_all_by(now + START_GRACE);
    }

    pub fn identify(&mut self, identity: GpuIdentity, now: Instant) {
        let mut gpu = match self.position_of(&identity) {
            Some(position) => self.gpus.remove(position),
            None => TrackedGpu::new(identity.clone(), now),
        };
        self.clear_slot(&identity);
        self.forbidden.retain(|&index| index != identity.index);
        let is_new = !gpu.identified;
        gpu.identified = true;
        gpu.slot = Some(identity.index);
        gpu.latest.gpu.identity = Arc::new(identity);
        gpu.expect_by(now + START_GRACE);
        self.gpus.push(gpu);
        // Without persistence mode the driver starts GPUs in turn, so the others need more time.
        for waiting in self.gpus.iter_mut().filter(|gpu| is_new && !gpu.has_state) {
            waiting.latest.deadline = Some(now + START_GRACE);
        }
        self.caveats_changed = true;
    }

    /// The GPU with this UUID, or else the unidentified GPU in this slot.
    fn position_of(&self, identity: &GpuIdentity) -> Option<usize> {
        let slot = Some(identity.index);
        let same = (self.gpus.iter()).position(|gpu| match identity.uuid.as_str() {
            "" => gpu.slot == slot,
            _ => gpu.identified && gpu.identity().uuid == identity.uuid,
        });
        same.or_else(|| (self.gpus.iter()).position(|gpu| gpu.slot == slot && !gpu.identified))
    }

    /// Takes `new`'s slot from any other GPU, and forgets a GPU that had `new`'s PCI address.
    fn clear_slot(&mut self, new: &GpuIdentity) {
        self.gpus.retain_mut(|gpu| {
            gpu.slot.take_if(|slot| *slot == new.index);
            let is_replaced = new.pci.is_some() && gpu.identity().pci == new.pci;
            gpu.slot.is_some() || (gpu.identified && !is_replaced)
        });
    }

    pub fn record_round(&mut self, index: u32, result: RoundResult, now: Instant) {
        let Some(position) = self.gpus.iter().position(|gpu| gpu.slot == Some(index)) else {
            return;
        };
        let gpu = &mut self.gpus[position];
        let state = match result {
            RoundResult::Sampled(sample) => {
                let is_late = sample.is_late();
                let were_unnamed = gpu.has_only_unnamed_processes();
                self.caveats_changed |= sample.missing_readings.is_some();
                gpu.store(*sample, &self.processes, now);
                self.caveats_changed |= were_unnamed != gpu.has_only_unnamed_processes();
                if is_late {
                    return;
                }
                GpuState::Up
            }
            RoundResult::SkippedIdle => GpuState::Up,
            RoundResult::Asleep => GpuState::Asleep,
            // A container or a job may have been given only some of the GPUs.
            RoundResult::Failed(DriverError::NoPermission) if !gpu.identified => {
                self.gpus.remove(position);
                self.forbidden.push(index);
                self.caveats_changed = true;
                return;
            }
            RoundResult::Failed(error) => GpuState::Down(error.to_string().into()),
        };
        self.caveats_changed |= gpu.set_state(state, &self.observations);
        gpu.expect_by(now + sample_lifetime(self.interval));
    }

    pub fn report_xid(&self, index: u32, xid: u32) {
        if let Some(gpu) = self.gpus.iter().find(|gpu| gpu.slot == Some(index)) {
            let gpu = gpu.identity().clone();
            let time = Utc::now();
            let _ = (self.observations).send(Observation::DriverXid { gpu, xid, time });
        }
    }

    pub fn expect_all_by(&mut self, deadline: Instant) {
        self.gpus.iter_mut().for_each(|gpu| gpu.expect_by(deadline));
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.gpus.iter().filter_map(|gpu| gpu.latest.deadline).min()
    }

    pub fn mark_overdue_down(&mut self, now: Instant, reason: &str) {
        for gpu in &mut self.gpus {
            if gpu.latest.deadline.is_some_and(|deadline| deadline <= now) {
                let reason = gpu.slot.map_or("the driver no longer lists it", |_| reason);
                let down = GpuState::Down(reason.into());
                self.caveats_changed |= gpu.set_state(down, &self.observations);
            }
        }
    }

    pub fn set_all(&mut self, state: &GpuState) {
        self.gpus.retain(|gpu| gpu.has_state || gpu.identified);
        for gpu in &mut self.gpus {
            self.caveats_changed |= gpu.set_state(state.clone(), &self.observations);
        }
    }
}

/// Until a GPU has given its UUID, its PCI address is its id.
fn unidentified(index: u32, address: Option<PciAddress>, now: Instant) -> TrackedGpu {
    let id = address.map(|address| address.to_string());
    let mut identity = GpuIdentity::new(Vendor::Nvidia, id.unwrap_or_default(), index);
    identity.pci = address;
    TrackedGpu::new(identity, now)
}
