//! The processes on a GPU.

use super::device::by_task;
use crate::metrics::catalog::gpu::process::*;
use crate::metrics::catalog::labels::{MIG_COMPUTE_INSTANCE, MIG_GPU_INSTANCE, TASK};
use crate::metrics::collect::identity::mig_labels;
use crate::metrics::frame::{Frame, Labels};
use crate::model::gpu::{Gpu, GpuProcess};

pub(super) fn collect(frame: &mut Frame, labels: &Labels, gpu: &Gpu) {
    let Some(list) = &gpu.process_list else {
        return;
    };
    if !list.partial {
        frame.add(&COUNT, labels, list.largest.len() + list.omitted);
        frame.add(&OMITTED, labels, list.omitted);
        frame.add(&OMITTED_MEMORY, labels, list.omitted_memory);
    }
    frame.add(&UNATTRIBUTED_MEMORY, labels, list.unattributed_memory);
    for GpuProcess { info, usage } in &list.largest {
        let labels = device_labels(labels, gpu, usage.mig)
            .with_all(info.workload.attributes())
            .with_known(EXECUTABLE, info.name.as_ref())
            .with(PID, usage.pid.to_string());
        frame.add(&MEMORY, &labels, usage.memory);
        frame.add_each(&UTILIZATION, &labels, TASK, by_task(usage.utilization));
        frame.add(&MEMORY_BUSY, &labels, usage.memory_busy);
    }
}

/// The labels of the GPU, or of the MIG instance with these ids.
fn device_labels(labels: &Labels, gpu: &Gpu, ids: Option<(u32, u32)>) -> Labels {
    let Some(ids) = ids else {
        return labels.clone();
    };
    let mut instances = gpu.mig_instances().iter().map(|mig| &mig.identity);
    match instances.find(|mig| (mig.gpu_instance, mig.compute_instance) == ids) {
        Some(instance) => mig_labels(labels, instance),
        None => labels
            .with(MIG_GPU_INSTANCE, ids.0.to_string())
            .with(MIG_COMPUTE_INSTANCE, ids.1.to_string()),
    }
}
