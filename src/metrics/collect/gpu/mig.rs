//! MIG instances.

use super::device::by_engine;
use crate::metrics::catalog::gpu::mig::*;
use crate::metrics::catalog::labels::{ENGINE, MIG_GPU_INSTANCE, MIG_PROFILE};
use crate::metrics::collect::identity::mig_labels;
use crate::metrics::frame::{Frame, Labels};
use crate::model::gpu::{Gpu, MigInstance};

pub(super) fn collect(frame: &mut Frame, gpu_labels: &Labels, gpu: &Gpu) {
    let is_enabled = gpu.mig.as_ref().map(|mig| mig.enabled);
    frame.add(&ENABLED, gpu_labels, is_enabled);
    let instances = gpu.mig_instances();
    for (position, instance) in instances.iter().enumerate() {
        let identity = &instance.identity;
        let labels = mig_labels(gpu_labels, identity);
        frame.add(&INFO, &labels, 1);
        frame.add(&PROCESSES, &labels, instance.process_count);

        let is_sibling = |other: &MigInstance| other.identity.gpu_instance == identity.gpu_instance;
        if instances.iter().take(position).any(is_sibling) {
            continue;
        }
        if instances.iter().skip(position + 1).any(is_sibling) {
            let shared = gpu_labels
                .with_known(MIG_PROFILE, identity.gpu_instance_profile())
                .with(MIG_GPU_INSTANCE, identity.gpu_instance.to_string());
            collect_gpu_instance(frame, &shared, instance);
        } else {
            collect_gpu_instance(frame, &labels, instance);
        }
    }
}

fn collect_gpu_instance(frame: &mut Frame, labels: &Labels, instance: &MigInstance) {
    if let Some(memory) = instance.memory {
        frame.add(&MEMORY_USAGE, labels, memory.used);
        frame.add(&MEMORY_LIMIT, labels, memory.total);
        frame.add(&MEMORY_FREE, labels, memory.free);
        frame.add(&MEMORY_RESERVED, labels, memory.reserved);
    }
    if let Some(profile) = &instance.profile {
        frame.add_each(&ACTIVITY, labels, ENGINE, by_engine(profile));
        frame.add(&SM_OCCUPANCY, labels, profile.sm_occupancy);
    }
}
