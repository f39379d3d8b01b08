//! GPUs that the agent reads itself.

mod device;
mod health;
mod links;
mod mig;
mod process;

use super::identity::gpu_labels;
use crate::metrics::catalog::gpu::device::PCI_DEVICES;
use crate::metrics::catalog::labels::HW_VENDOR;
use crate::metrics::frame::{Frame, Labels};
use crate::model::gpu::Vendor;
use crate::model::node::Node;

pub(super) fn collect(frame: &mut Frame, node: &Node) {
    let nvidia = Labels::of(HW_VENDOR, Vendor::Nvidia.name());
    frame.add(&PCI_DEVICES, &nvidia, node.nvidia_pci_devices);
    for gpu in &node.gpus {
        let labels = gpu_labels(&gpu.identity);
        device::collect(frame, &labels, gpu);
        process::collect(frame, &labels, gpu);
        mig::collect(frame, &labels, gpu);
        links::collect(frame, &labels, gpu);
        health::collect(frame, &labels, gpu, node);
    }
}
