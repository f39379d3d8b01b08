//! The counters that add up every sample.

use super::identity::gpu_labels;
use crate::metrics::catalog::gpu::device::BUSY;
use crate::metrics::catalog::workloads::{GPU_ALLOCATED, GPU_BUSY, GPU_ENERGY, GPU_IDLE};
use crate::metrics::frame::{Frame, Labels};
use crate::model::gpu::Gpu;
use crate::model::usage::Usage;

pub(super) fn collect(frame: &mut Frame, usage: &Usage, gpus: &[Gpu]) {
    for gpu in gpus.iter().filter(|gpu| gpu.utilization().is_some()) {
        let mut counted = usage.busy_seconds.iter();
        let busy = counted.find_map(|(id, busy)| (*id == gpu.identity.uuid).then_some(*busy));
        // Nothing has been counted yet if this is the GPU's first sample.
        frame.add(&BUSY, &gpu_labels(&gpu.identity), busy.unwrap_or(0.0));
    }
    for workload in &usage.workloads {
        let (labels, totals) = (
            Labels::NONE.with_all(workload.attributes()),
            workload.totals,
        );
        frame.add(&GPU_ALLOCATED, &labels, totals.allocated_seconds);
        frame.add(&GPU_BUSY, &labels, totals.busy_seconds);
        frame.add(&GPU_IDLE, &labels, totals.idle_seconds);
        frame.add(&GPU_ENERGY, &labels, totals.energy_joules);
    }
}
