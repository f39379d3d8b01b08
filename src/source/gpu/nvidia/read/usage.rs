//! The readings that depend on a GPU's MIG instances: its processes and its profile.

use std::time::{Duration, Instant};

use super::calls::Calls;
use super::open_gpu::{Instances, OpenGpu};
use super::{processes, readings};
use crate::model::gpu::MigIdentity;
use crate::source::gpu::nvidia::protocol::ListedProcesses;
use crate::source::gpu::nvidia::schedule::OVERDUE;
use crate::sync::Lock;

/// Used memory and the processes' memory are compared only if they were read this close together.
const MAX_MEMORY_AGE: Duration = Duration::from_secs(2);

pub(super) fn read_memory(gpu: &OpenGpu, calls: &mut Calls) {
    let began = Instant::now();
    gpu.values().memory_read = None;
    let memory = readings::memory(&gpu.device, calls);
    let mut values = gpu.values();
    values.readings.memory = memory;
    values.memory_read = Some((began, began.elapsed()));
    if memory.is_some() || calls.is_unsupported(readings::MEMORY) {
        values.unified_memory = Some(memory.is_none());
    }
}

pub(super) fn read_processes(gpu: &OpenGpu, calls: &mut Calls) {
    let instances = gpu.values().instances.clone().unwrap_or_default();
    // In MIG mode the GPU's own process list needs privileges, but the instances' lists do not.
    let (mut listed, listed_instances) = match instances.found.is_empty() {
        true => (processes::list(&gpu.device, calls, None), Vec::new()),
        false => processes_of_instances(&instances, calls),
    };
    if let Some(listed) = listed.as_mut().filter(|listed| listed.complete) {
        listed.used = used_memory(gpu, calls);
    }
    let mut values = gpu.values();
    (values.processes, values.listed_instances) = (listed, listed_instances);
}

/// Also returns the instances whose lists were read whole.
fn processes_of_instances(
    instances: &Instances,
    calls: &mut Calls,
) -> (Option<ListedProcesses>, Vec<MigIdentity>) {
    let mut all: Option<ListedProcesses> = None;
    let mut whole = Vec::new();
    for (identity, handle) in &instances.found {
        let ids = (identity.gpu_instance, identity.compute_instance);
        if let Some(listed) = processes::list(handle, calls, Some(ids)) {
            whole.extend(listed.complete.then(|| identity.clone()));
            all.get_or_insert_default().usages.extend(listed.usages);
        }
    }
    if let Some(all) = &mut all {
        all.complete = !instances.is_partial && whole.len() == instances.found.len();
    }
    (all, whole)
}

fn used_memory(gpu: &OpenGpu, calls: &mut Calls) -> Option<u64> {
    let (memory, (read_at, took)) = {
        let values = gpu.values();
        values.readings.memory.zip(values.memory_read)?
    };
    let memory = match read_at.elapsed() <= MAX_MEMORY_AGE {
        true => memory,
        false if took < OVERDUE => readings::memory(&gpu.device, calls)?,
        false => return None,
    };
    Some(memory.used)
}

pub(super) fn read_process_utilization(gpu: &OpenGpu, calls: &mut Calls) {
    let is_needed = {
        let values = gpu.values();
        let mut usages = values.processes.iter().flat_map(|listed| &listed.usages);
        usages.any(|usage| usage.mig.is_none())
    };
    let last_seen = &mut gpu.last_process_sample.locked();
    let activity = is_needed.then(|| processes::utilization(&gpu.device, calls, last_seen));
    gpu.values().process_activity = activity.unwrap_or_default();
}

pub(super) fn read_profiles(gpu: &OpenGpu, calls: &mut Calls) {
    let instances = gpu.values().instances.clone().unwrap_or_default();
    let instances: Vec<_> = instances.identities().cloned().collect();
    if let Some(profiles) = gpu.profiler.locked().read(&gpu.device, calls, &instances) {
        gpu.values().profiles = profiles;
    }
}
