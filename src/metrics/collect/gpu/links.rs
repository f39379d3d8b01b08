//! PCIe and NVLink.

use crate::metrics::catalog::Metric;
use crate::metrics::catalog::gpu::links::*;
use crate::metrics::catalog::labels::ERROR_TYPE;
use crate::metrics::frame::{Frame, Labels, Reading};
use crate::model::gpu::{Gpu, NvLink, Pcie, Traffic};

pub(super) fn collect(frame: &mut Frame, labels: &Labels, gpu: &Gpu) {
    if let Some(details) = &gpu.details {
        collect_pcie(frame, labels, &details.pcie);
        collect_nvlink(frame, labels, &details.nvlink);
    }
    if let Some(profile) = &gpu.profile {
        add_traffic(frame, &PCIE_THROUGHPUT, labels, profile.pcie);
        add_traffic(frame, &NVLINK_THROUGHPUT, labels, profile.nvlink);
    }
}

fn collect_pcie(frame: &mut Frame, labels: &Labels, pcie: &Pcie) {
    frame.add(&PCIE_GENERATION, labels, pcie.generation);
    frame.add(&PCIE_MAX_GENERATION, labels, pcie.max_generation);
    frame.add(&PCIE_LANES, labels, pcie.width);
    frame.add(&PCIE_MAX_LANES, labels, pcie.max_width);
    frame.add(&PCIE_REPLAYS, labels, pcie.replays);
    add_traffic(frame, &PCIE_IO, labels, pcie.bytes);
    add_traffic(frame, &PCIE_SAMPLED_THROUGHPUT, labels, pcie.sampled_rate);
}

fn collect_nvlink(frame: &mut Frame, labels: &Labels, nvlink: &NvLink) {
    for &(link, up) in &nvlink.links {
        frame.add(&NVLINK_UP, &labels.with(LINK, link.to_string()), up);
    }
    let errors = [
        ("crc_flit", nvlink.crc_flit_errors),
        ("crc_data", nvlink.crc_data_errors),
        ("replay", nvlink.replay_errors),
        ("recovery", nvlink.recovery_errors),
        ("receive", nvlink.receive_errors),
    ];
    frame.add_each(&NVLINK_ERRORS, labels, ERROR_TYPE, errors);
    add_traffic(frame, &NVLINK_IO, labels, nvlink.bytes);
    add_traffic(frame, &NVLINK_DATA_RATE, labels, nvlink.rate);
}

fn add_traffic(
    frame: &mut Frame,
    metric: &'static Metric,
    labels: &Labels,
    traffic: Traffic<impl Reading>,
) {
    let directions = [("transmit", traffic.transmit), ("receive", traffic.receive)];
    frame.add_each(metric, labels, DIRECTION, directions);
}
