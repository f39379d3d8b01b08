//! The GPU's registration with its NVLink fabric.

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::*;
use uuid::Uuid;

use super::calls::Calls;
use crate::model::gpu::{Fabric, FabricCondition, FabricHealth, FabricState};
use crate::source::gpu::nvidia::ffi;

/// Each condition's shift and width in the health mask, and its value when all is well. A value of
/// 0 means that the driver does not report the condition.
const CONDITIONS: [(FabricCondition, u32, u32, u32); 6] = [
    (FabricCondition::DegradedBandwidth, 0, 0x3, 2),
    (FabricCondition::RouteRecovery, 2, 0x3, 2),
    (FabricCondition::RouteUnhealthy, 4, 0x3, 2),
    (FabricCondition::AccessTimeoutRecovery, 6, 0x3, 2),
    (FabricCondition::IncorrectConfiguration, 8, 0xf, 1),
    (FabricCondition::NoPartition, 12, 0x3, 1),
];

pub(super) fn read(device: &Device, calls: &mut Calls) -> Option<Fabric> {
    let info = calls.query("fabric", || {
        // Some GPUs without a fabric answer with a state that says so.
        let info = ffi::hardware::fabric(device)?;
        match u32::from(info.state) {
            NVML_GPU_FABRIC_STATE_NOT_SUPPORTED => Err(NvmlError::NotSupported),
            _ => Ok(info),
        }
    })?;
    let state = match u32::from(info.state) {
        NVML_GPU_FABRIC_STATE_NOT_STARTED => FabricState::NotStarted,
        NVML_GPU_FABRIC_STATE_IN_PROGRESS => FabricState::InProgress,
        NVML_GPU_FABRIC_STATE_COMPLETED if info.status == 0 => FabricState::Registered,
        NVML_GPU_FABRIC_STATE_COMPLETED => FabricState::Failed,
        _ => FabricState::Other,
    };
    let is_registered = state == FabricState::Registered;
    let cluster = Uuid::from_bytes(info.clusterUuid);
    let condition = |(condition, shift, width, well): (_, u32, u32, u32)| {
        let value = info.healthMask >> shift & width;
        (value != 0).then_some((condition, value != well))
    };
    Some(Fabric {
        state,
        cluster: (is_registered && !cluster.is_nil()).then(|| cluster.to_string()),
        clique: is_registered.then_some(info.cliqueId),
        health: match u32::from(info.healthSummary) {
            NVML_GPU_FABRIC_HEALTH_SUMMARY_HEALTHY => Some(FabricHealth::Healthy),
            NVML_GPU_FABRIC_HEALTH_SUMMARY_UNHEALTHY => Some(FabricHealth::Unhealthy),
            NVML_GPU_FABRIC_HEALTH_SUMMARY_LIMITED_CAPACITY => Some(FabricHealth::LimitedCapacity),
            _ => None,
        },
        conditions: CONDITIONS.into_iter().filter_map(condition).collect(),
    })
}
