//! Reads a GPU's identity.

use nvml_wrapper::Device;

use crate::model::gpu::{GpuIdentity, PciAddress, Vendor};
use crate::model::text;
use crate::source::gpu::nvidia::ffi::{self, NvmlResult};

/// The longest name that NVML can give.
const MAX_TEXT_BYTES: usize = 96;

/// Also returns whether a call failed that might work later. The only error is a failed UUID call.
pub fn read(device: &Device, index: u32) -> NvmlResult<(GpuIdentity, bool)> {
    let uuid = match device.uuid() {
        Err(error) if ffi::is_unsupported(&error) => None,
        answer => Some(clean(answer?)),
    };
    let mut incomplete = false;
    let pci = optional(device.pci_info(), &mut incomplete);
    let pci = pci.and_then(|info| PciAddress::parse(&info.bus_id));
    let model = optional(device.name(), &mut incomplete).map(clean);
    let minor = optional(device.minor_number(), &mut incomplete);
    let driver_version = optional(device.nvml().sys_driver_version(), &mut incomplete).map(clean);
    let architecture = optional(ffi::architecture(device), &mut incomplete).and_then(architecture);
    let unified_memory = ffi::memory(device).is_err_and(|error| ffi::is_unsupported(&error));
    let id = uuid.or(pci.map(|address| address.to_string()));
    let identity = GpuIdentity {
        vendor: Vendor::Nvidia,
        uuid: id.unwrap_or_default().into(),
        index,
        model: model.unwrap_or_default(),
        pci,
        minor,
        driver_version,
        architecture: architecture.map(String::from),
        unified_memory,
    };
    Ok((identity, incomplete))
}

fn optional<T>(answer: NvmlResult<T>, incomplete: &mut bool) -> Option<T> {
    answer
        .inspect_err(|error| *incomplete |= !ffi::is_unsupported(error))
        .ok()
}

pub(super) fn clean(text: String) -> String {
    text::one_line(&text, MAX_TEXT_BYTES)
}

fn architecture(number: u32) -> Option<&'static str> {
    Some(match number {
        2 => "kepler",
        3 => "maxwell",
        4 => "pascal",
        5 => "volta",
        6 => "turing",
        7 => "ampere",
        8 => "ada",
        9 => "hopper",
        10 => "blackwell",
        13 => "rubin",
        _ => return None,
    })
}
