//! A GPU's MIG mode, its instances and their memory.

use std::mem::replace;
use std::sync::Arc;

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;

use super::calls::Calls;
use super::identity::clean;
use super::open_gpu::{Instances, OpenGpu};
use super::plausible;
use crate::model::gpu::MigIdentity;
use crate::source::gpu::nvidia::ffi::{self, NvmlResult};
use crate::source::gpu::nvidia::schedule::FollowUp;

const MAX_MIG_SLOTS: u32 = 64;

pub(super) fn read_mode(gpu: &OpenGpu, calls: &mut Calls) {
    let mode = calls.query("MIG", || Ok(gpu.device.mig_mode()?.current != 0));
    let former = replace(&mut gpu.values().mig_enabled, mode);
    // The mode decides which calls the GPU supports.
    if mode.is_some() && mode != former.or(Some(false)) {
        calls.follow_up = Some(FollowUp::RepeatAll);
    }
}

/// Looks every handle up afresh, because the driver reuses the handles of instances that are gone.
pub(super) fn read_instances(gpu: &OpenGpu, calls: &mut Calls) {
    let (is_enabled, former) = {
        let values = gpu.values();
        (
            values.mig_enabled,
            values.instances.clone().unwrap_or_default(),
        )
    };
    let instances = match is_enabled {
        Some(true) => list(&gpu.device, calls, &former),
        _ => None,
    };
    let now = instances.iter().flat_map(Instances::identities);
    let has_changed = !now.eq(former.identities());
    let mut values = gpu.values();
    values.instances = instances;
    if has_changed {
        // They are kept by id, which a new instance may have taken over.
        values.profiles.retain(|(id, _)| id.is_none());
        calls.follow_up = Some(FollowUp::RepeatAll);
    }
}

fn list(device: &Device<'static>, calls: &mut Calls, former: &Instances) -> Option<Instances> {
    let slots = calls.within("MIG slots", 0..=MAX_MIG_SLOTS, || device.mig_device_count())?;
    let mut instances = Instances {
        slots,
        ..Instances::default()
    };
    for slot in 0..slots {
        let identified = identify(device, calls, slot);
        let identified = calls.note("MIG instances", identified);
        instances.is_partial |= identified.is_none();
        let Some((handle, mut identity)) = identified.flatten() else {
            continue;
        };
        let is_same = |known: &&MigIdentity| {
            (&known.uuid, &known.profile, known.gpu_instance)
                == (&identity.uuid, &identity.profile, identity.gpu_instance)
        };
        let known = former.identities().find(is_same);
        let placement = known.and_then(|known| known.profile_id.zip(known.placement_start));
        let placement = placement.or_else(|| {
            calls.query("MIG placements", || {
                ffi::mig_placement(device, identity.gpu_instance)
            })
        });
        (identity.profile_id, identity.placement_start) = placement.unzip();
        instances.found.push((identity, Arc::new(handle)));
    }
    Some(instances)
}

/// `None` for an empty slot.
fn identify<'nvml>(
    device: &Device<'nvml>,
    calls: &Calls,
    slot: u32,
) -> NvmlResult<Option<(Device<'nvml>, MigIdentity)>> {
    let handle = match calls.observe(|| device.mig_device_by_index(slot)) {
        Err(NvmlError::NotFound) => return Ok(None),
        answer => answer?,
    };
    let (gpu_instance, compute_instance) = calls.observe(|| ffi::mig_ids(&handle))?;
    // Such as "NVIDIA H100 80GB HBM3 MIG 3g.40gb".
    let name = calls
        .observe(|| handle.name())
        .map(clean)
        .unwrap_or_default();
    let identity = MigIdentity {
        uuid: clean(calls.observe(|| handle.uuid())?).into(),
        profile: name.rsplit_once("MIG ").map(|(_, profile)| profile.into()),
        gpu_instance,
        compute_instance,
        profile_id: None,
        placement_start: None,
    };
    Ok(Some((handle, identity)))
}

/// An instance that stops answering or changes its size has been replaced since it was listed.
pub(super) fn read_memory(gpu: &OpenGpu, calls: &mut Calls) {
    let (instances, former) = {
        let values = gpu.values();
        (values.instances.clone(), values.instance_memory.clone())
    };
    let mut memories = Vec::new();
    for (identity, handle) in instances.unwrap_or_default().found {
        let memory = calls.query_always("MIG memory", || ffi::memory(&handle));
        let memory = memory.and_then(|it| calls.check("MIG memory", plausible::memory(it)));
        match former.iter().find(|(known, _)| *known == identity) {
            Some((_, before)) if memory.map(|now| now.total) != Some(before.total) => {
                calls.follow_up = Some(FollowUp::RepeatAll);
            }
            _ => memories.extend(memory.map(|memory| (identity, memory))),
        }
    }
    gpu.values().instance_memory = memories;
}
