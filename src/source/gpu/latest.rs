//! A GPU's latest readings, and when they expire.

use std::time::Instant;

use crate::model::gpu::{Gpu, GpuState};

/// Expiry is applied when a scrape reads the GPU, so it works even if the sampling thread is stuck.
#[derive(Clone)]
pub(super) struct LatestGpu {
    pub gpu: Gpu,
    /// The GPU is down unless it answers by then. `None` while no answer is expected.
    pub deadline: Option<Instant>,
    pub readings_until: Instant,
    /// For the processes, the MIG instances and the profile.
    pub usage_until: Instant,
    pub details_until: Instant,
}

impl LatestGpu {
    pub fn new(gpu: Gpu, valid_until: Instant) -> Self {
        Self {
            gpu,
            deadline: None,
            readings_until: valid_until,
            usage_until: valid_until,
            details_until: valid_until,
        }
    }

    /// The GPU without its expired readings. After the deadline it is down for `timeout_reason`.
    pub fn current(&self, now: Instant, timeout_reason: &str) -> Gpu {
        let mut gpu = self.gpu.clone();
        if self.deadline.is_some_and(|deadline| now > deadline) {
            return Gpu::new(gpu.identity, GpuState::Down(timeout_reason.into()));
        }
        let is_up = gpu.state == GpuState::Up;
        if !is_up || now > self.readings_until {
            gpu.readings = None;
            gpu.memory_peak = None;
        }
        if !is_up || now > self.usage_until {
            gpu.process_list = None;
            gpu.mig = None;
            gpu.profile = None;
        }
        if !is_up || now > self.details_until {
            gpu.details = None;
        }
        gpu
    }
}
