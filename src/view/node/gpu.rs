//! A GPU, in the node's document.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::holder::{AllocationEntry, ProcessListEntry};
use crate::model::gpu::{DownCause, Gpu, GpuState, Memory, MigInstance};
use crate::model::workload::Workloads;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct GpuEntry {
    pub index: u32,
    pub hw_id: String,
    pub vendor: String,
    pub model: Option<String>,
    pub pci_address: Option<String>,
    pub driver_version: Option<String>,
    pub state: String,
    pub state_reason: Option<String>,
    pub memory: Option<MemoryEntry>,
    pub utilization_ratio: Option<f64>,
    pub has_video_work: Option<bool>,
    pub temperature_celsius: Option<f64>,
    pub power_watts: Option<f64>,
    pub power_limit_watts: Option<f64>,
    /// `None` unless the GPU is known to be in MIG mode.
    pub mig_instances: Option<Vec<InstanceEntry>>,
    pub allocations: Vec<AllocationEntry>,
    pub processes: Option<ProcessListEntry>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct MemoryEntry {
    pub total_bytes: u64,
    pub used_bytes: u64,
    pub free_bytes: u64,
}

/// A MIG GPU instance. Its compute instances share these figures.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct InstanceEntry {
    pub gpu_instance: u32,
    pub profile: Option<String>,
    pub memory: Option<MemoryEntry>,
    pub utilization_ratio: Option<f64>,
}

impl GpuEntry {
    pub(super) fn of(gpu: &Gpu, workloads: &Workloads) -> Self {
        let identity = &gpu.identity;
        let readings = gpu.readings.as_deref();
        Self {
            index: identity.index,
            hw_id: identity.uuid.to_string(),
            vendor: identity.vendor.name().into(),
            model: Some(identity.model.clone()).filter(|model| !model.is_empty()),
            pci_address: identity.pci.map(|address| address.to_string()),
            driver_version: identity.driver_version.clone(),
            state: state_name(&gpu.state).into(),
            state_reason: match &gpu.state {
                GpuState::Down(_, reason) => Some(reason.to_string()),
                _ => None,
            },
            memory: gpu.memory().map(MemoryEntry::of),
            utilization_ratio: gpu.utilization(),
            has_video_work: gpu.has_video_work(),
            temperature_celsius: readings.and_then(|it| it.temperature),
            power_watts: readings.and_then(|it| it.power),
            power_limit_watts: gpu.details.as_ref().and_then(|it| it.power_limit),
            mig_instances: (gpu.is_in_mig_mode()).then(|| instances(gpu.mig_instances())),
            allocations: AllocationEntry::all_of(gpu, workloads),
            processes: gpu.process_list.as_deref().map(ProcessListEntry::of),
        }
    }
}

fn state_name(state: &GpuState) -> &'static str {
    match state {
        GpuState::Up => "up",
        GpuState::Asleep => "asleep",
        GpuState::Down(DownCause::Lost, _) => "lost",
        GpuState::Down(DownCause::ResetRequired, _) => "reset_required",
        GpuState::Down(DownCause::Unlisted, _) => "missing",
        GpuState::Down(DownCause::NoAnswer, _) => "not_answering",
        GpuState::Released => "released",
        GpuState::Unknown => "unknown",
    }
}

fn instances(compute_instances: &[MigInstance]) -> Vec<InstanceEntry> {
    let mut by_id = BTreeMap::new();
    for instance in compute_instances {
        let identity = &instance.identity;
        let entry = by_id.entry(identity.gpu_instance);
        entry.or_insert_with(|| InstanceEntry {
            gpu_instance: identity.gpu_instance,
            profile: identity.gpu_instance_profile().map(str::to_owned),
            memory: instance.memory.map(MemoryEntry::of),
            utilization_ratio: instance.profile.as_ref().and_then(|it| it.graphics),
        });
    }
    by_id.into_values().collect()
}

impl MemoryEntry {
    fn of(memory: Memory) -> Self {
        Self {
            total_bytes: memory.total,
            used_bytes: memory.used,
            free_bytes: memory.free,
        }
    }
}
