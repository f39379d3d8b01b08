//! How a GPU is being used: its MIG instances, processes and profiling counters.

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;

use super::calls::Calls;
use super::identity::clean;
use super::plausible;
use super::processes;
use super::profile::Profiler;
use crate::model::gpu::{Mig, MigIdentity, MigInstance};
use crate::source::gpu::nvidia::ffi::{self, NvmlResult};
use crate::source::gpu::nvidia::protocol::{ListedProcesses, UsageSample};

const MAX_MIG_SLOTS: u32 = 64;

#[derive(Default)]
pub struct UsageReader {
    last_process_sample: u64,
    profiler: Profiler,
}

/// `None` where the GPU cannot be partitioned.
pub fn mig_mode(device: &Device, calls: &mut Calls) -> Option<bool> {
    calls.query("MIG", || Ok(device.mig_mode()?.current != 0))
}

impl UsageReader {
    pub fn read(
        &mut self,
        device: &Device<'static>,
        calls: &mut Calls,
        mig_mode: Option<bool>,
    ) -> UsageSample {
        let mut instances = Vec::new();
        let mut listed = None;
        if mig_mode == Some(true) {
            listed = read_instances(device, calls, &mut instances);
        }
        // In MIG mode the GPU's own process list needs privileges, but the instances' lists do not.
        if instances.is_empty() {
            listed = processes::list(device, calls, None);
            if let Some(ListedProcesses { usages, .. }) = &mut listed {
                processes::add_utilization(device, calls, usages, &mut self.last_process_sample);
            }
        }
        UsageSample {
            profile: self.profiler.read(device, calls, &mut instances),
            mig: mig_mode.map(|enabled| Mig { enabled, instances }),
            processes: listed,
        }
    }
}

/// Fills `instances`, and returns the processes of all of them. No handle is cached, because the
/// driver reuses the handles of instances that are gone.
fn read_instances(
    device: &Device,
    calls: &mut Calls,
    instances: &mut Vec<MigInstance>,
) -> Option<ListedProcesses> {
    let slots = calls.within("MIG slots", 0..=MAX_MIG_SLOTS, || device.mig_device_count())?;
    let mut usages: Option<Vec<_>> = None;
    let mut complete = true;
    for slot in 0..slots {
        let identified = calls.query_always("MIG instances", || identify(device, slot));
        // A slot that cannot be read may still hold processes.
        complete &= identified.is_some();
        let Some((handle, mut identity)) = identified.flatten() else {
            continue;
        };
        let ids = (identity.gpu_instance, identity.compute_instance);
        let placement = calls.query("MIG placements", || ffi::mig_placement(device, ids.0));
        (identity.profile_id, identity.placement_start) = placement.unzip();
        let memory = calls.query_always("MIG memory", || ffi::memory(&handle));
        let listed = processes::list(&handle, calls, Some(ids));
        let whole_list = listed.as_ref().filter(|listed| listed.complete);
        complete &= whole_list.is_some();
        instances.push(MigInstance {
            identity,
            memory: memory.and_then(|memory| calls.check("MIG memory", plausible::memory(memory))),
            profile: None,
            process_count: whole_list.and_then(|listed| listed.usages.len().try_into().ok()),
        });
        if let Some(listed) = listed {
            usages.get_or_insert_default().extend(listed.usages);
        }
    }
    usages.map(|usages| ListedProcesses { usages, complete })
}

/// `None` for an empty slot.
fn identify<'nvml>(
    device: &Device<'nvml>,
    slot: u32,
) -> NvmlResult<Option<(Device<'nvml>, MigIdentity)>> {
    let handle = match device.mig_device_by_index(slot) {
        Err(NvmlError::NotFound) => return Ok(None),
        answer => answer?,
    };
    let (gpu_instance, compute_instance) = ffi::mig_ids(&handle)?;
    // Such as "NVIDIA H100 80GB HBM3 MIG 3g.40gb".
    let name = handle.name().map(clean).unwrap_or_default();
    let identity = MigIdentity {
        uuid: clean(handle.uuid()?).into(),
        profile: name.rsplit_once("MIG ").map(|(_, profile)| profile.into()),
        gpu_instance,
        compute_instance,
        profile_id: None,
        placement_start: None,
    };
    Ok(Some((handle, identity)))
}
