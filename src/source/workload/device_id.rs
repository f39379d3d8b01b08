//! Parses the ids that Kubernetes device plugins and DRA drivers give to GPUs.

use crate::model::gpu::PciAddress;
use crate::model::workload::{DeviceName, GpuName, InstanceName};

const DRA_DRIVER: &str = "gpu.nvidia.com";
const MAX_ID_BYTES: usize = 128;

/// Parses a device plugin's id. NVIDIA's resources can be renamed, so NVIDIA ids are accepted under
/// any resource name.
pub(super) fn from_plugin(resource: &str, id: &str) -> Option<DeviceName> {
    // Time-slicing and MPS number the replicas of one device.
    let id = id.split_once("::").map_or(id, |(device, _replica)| device);
    if id.len() > MAX_ID_BYTES {
        None
    } else if id.starts_with("GPU-") {
        Some(DeviceName::Gpu(GpuName::Uuid(id.into()), None))
    } else if id.starts_with("MIG-GPU-") {
        // Drivers before 470 name an instance by its parent: MIG-GPU-<uuid>/<gi>/<ci>.
        let (uuid, ids) = id.strip_prefix("MIG-")?.split_once('/')?;
        let (gi, ci) = ids.split_once('/')?;
        let instance = InstanceName::Ids(gi.parse().ok()?, Some(ci.parse().ok()?));
        Some(DeviceName::Gpu(GpuName::Uuid(uuid.into()), Some(instance)))
    } else if id.starts_with("MIG-") {
        Some(DeviceName::MigUuid(id.into()))
    } else if let Some(rest) = id.strip_prefix("nvidia") {
        // GKE uses the device file's name: nvidia0, nvidia0/vgpu1, nvidia0/gi3, nvidia0/gi3/vgpu1.
        let mut parts = rest.split('/');
        let gpu = GpuName::Minor(parts.next()?.parse().ok()?);
        let instance = match parts.next().and_then(|part| part.strip_prefix("gi")) {
            Some(gi) => Some(InstanceName::Ids(gi.parse().ok()?, None)),
            None => None,
        };
        Some(DeviceName::Gpu(gpu, instance))
    } else if resource.starts_with("amd.com/") {
        Some(DeviceName::Gpu(GpuName::Pci(PciAddress::parse(id)?), None))
    } else {
        None
    }
}

/// Parses a DRA device: `gpu-<minor>` or `gpu-<minor>-mig-<profile>-<profile id>-<start>`.
pub(super) fn from_claim(driver: &str, device: &str) -> Option<DeviceName> {
    if driver != DRA_DRIVER || device.len() > MAX_ID_BYTES {
        return None;
    }
    let name = device.strip_prefix("gpu-")?;
    let Some((minor, placement)) = name.split_once("-mig-") else {
        return Some(DeviceName::Gpu(GpuName::Minor(name.parse().ok()?), None));
    };
    let (rest, start) = placement.rsplit_once('-')?;
    let (profile, _profile_id) = rest.rsplit_once('-')?;
    let instance = InstanceName::Placed {
        profile: profile.to_owned(),
        start: start.parse().ok()?,
    };
    let gpu = GpuName::Minor(minor.parse().ok()?);
    Some(DeviceName::Gpu(gpu, Some(instance)))
}

/// Before Kubernetes 1.31 a claim lists CDI names alone: `k8s.<driver>/claim=<claim uid>-<device>`.
pub(super) fn from_cdi(name: &str) -> Option<DeviceName> {
    let (driver, claim) = name.strip_prefix("k8s.")?.split_once("/claim=")?;
    from_claim(driver, &claim[claim.find("gpu-")?..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_may_have_dashes_of_its_own() {
        let instance = InstanceName::Placed {
            profile: "1g10gb-me".into(),
            start: 6,
        };
        assert_eq!(
            from_claim(DRA_DRIVER, "gpu-3-mig-1g10gb-me-20-6"),
            Some(DeviceName::Gpu(GpuName::Minor(3), Some(instance)))
        );
    }

    #[test]
    fn other_devices_and_broken_ids_name_no_gpu() {
        let long = format!("GPU-{}", "0".repeat(MAX_ID_BYTES));
        for id in [
            "",
            "0",
            "0000:3b:00.1",
            "nvidia",
            "nvidiactl",
            "nvidia0/gi",
            "MIG-GPU-1/2",
            &long,
        ] {
            assert_eq!(from_plugin("nvidia.com/gpu", id), None, "{id}");
        }
        for device in ["gpu-", "gpu-x", "gpu-0-mig-19", "channel-0"] {
            assert_eq!(from_claim(DRA_DRIVER, device), None, "{device}");
        }
        assert_eq!(from_claim("gpu.example.com", "gpu-0"), None);
        assert_eq!(from_cdi("k8s.gpu.nvidia.com/claim=common"), None);
    }
}
