//! NVIDIA GPUs as sysfs shows them. None of these files wakes a GPU, or needs its driver.

use std::fs;
use std::path::{Path, PathBuf};

use crate::model::gpu::PciAddress;
use crate::source::files;

const DEVICES: &str = "bus/pci/devices";

#[derive(Debug)]
pub(super) struct PciGpu {
    pub address: PciAddress,
    /// Bound to a driver that NVML cannot use, such as nouveau.
    pub foreign_driver: bool,
}

/// The display and 3D controllers in the order of their addresses, except those that are reserved
/// for virtual machines. `None` if the bus cannot be listed.
pub(super) fn gpus(sysfs: &Path) -> Option<Vec<PciGpu>> {
    if sysfs.as_os_str().is_empty() {
        return None;
    }
    let entries = fs::read_dir(sysfs.join(DEVICES)).ok()?;
    let mut gpus: Vec<_> = entries
        .flatten()
        .filter_map(|entry| gpu(&entry.path()))
        .collect();
    gpus.sort_unstable_by_key(|gpu| gpu.address);
    Some(gpus)
}

fn gpu(folder: &Path) -> Option<PciGpu> {
    let is_gpu =
        starts_with(&folder.join("vendor"), "0x10de") && starts_with(&folder.join("class"), "0x03");
    if !is_gpu || folder.join("physfn").exists() {
        return None;
    }
    let link = fs::read_link(folder.join("driver")).ok();
    let driver = link.as_ref().and_then(|link| link.file_name()?.to_str());
    if driver.is_some_and(|name| name.contains("vfio") || name == "pci-stub") {
        return None;
    }
    Some(PciGpu {
        address: PciAddress::parse(folder.file_name()?.to_str()?)?,
        foreign_driver: driver.is_some_and(|name| name != "nvidia"),
    })
}

/// A GPU's runtime power management.
#[derive(Debug)]
pub(super) struct Power {
    status: PathBuf,
}

impl Power {
    pub fn of(sysfs: &Path, address: Option<PciAddress>) -> Option<Self> {
        let address = address?;
        let status = sysfs.join(format!("{DEVICES}/{address}/power/runtime_status"));
        (!sysfs.as_os_str().is_empty()).then_some(Self { status })
    }

    /// Whether the GPU is suspended or is being suspended.
    pub fn is_asleep(&self) -> bool {
        starts_with(&self.status, "suspend")
    }

    /// False where runtime power management is off, as on most servers.
    pub fn may_sleep(&self) -> bool {
        self.status.exists() && !starts_with(&self.status.with_file_name("control"), "on")
    }

    /// Many GPUs are allowed to suspend but never do, so this requires that the GPU has done so
    /// before.
    pub fn can_sleep(&self) -> bool {
        let time_asleep = files::number(self.status.with_file_name("runtime_suspended_time"));
        time_asleep > Some(0_u64) && starts_with(&self.status.with_file_name("control"), "auto")
    }
}

fn starts_with(file: &Path, prefix: &str) -> bool {
    files::text(file).is_ok_and(|text| text.starts_with(prefix))
}
