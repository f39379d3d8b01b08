//! PCIe, NVLink and its fabric, and the links to a superchip's CPU.

use crate::metrics::catalog::Metric;
use crate::metrics::catalog::gpu::links::*;
use crate::metrics::catalog::labels::{ERROR_TYPE, REASON};
use crate::metrics::frame::{Frame, Labels, Reading};
use crate::model::gpu::{
    Fabric, FabricHealth, FabricState, Gpu, LinkQuality, NvLink, NvLinkTotals, Pcie, Traffic,
};

pub(super) fn collect(frame: &mut Frame, labels: &Labels, gpu: &Gpu) {
    if let Some(details) = &gpu.details {
        collect_pcie(frame, labels, &details.pcie);
        collect_nvlink(frame, labels, &details.nvlink);
        add_links(frame, &C2C_UP, labels, &details.chip_to_chip);
        if let Some(fabric) = &details.fabric {
            collect_fabric(frame, labels, fabric);
        }
    }
    if let Some(profile) = &gpu.profile {
        add_traffic(frame, &PCIE_IO, labels, profile.pcie_bytes);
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
    let errors = [
        ("correctable", pcie.errors.correctable),
        ("non_fatal", pcie.errors.non_fatal),
        ("fatal", pcie.errors.fatal),
    ];
    frame.add_each(&PCIE_ERRORS, labels, ERROR_TYPE, errors);
    add_traffic(frame, &PCIE_SAMPLED_THROUGHPUT, labels, pcie.sampled_rate);
}

fn collect_nvlink(frame: &mut Frame, labels: &Labels, nvlink: &NvLink) {
    add_links(frame, &NVLINK_UP, labels, &nvlink.links);
    collect_nvlink_totals(frame, labels, &nvlink.totals);
    for (link, quality) in nvlink.quality.iter().enumerate() {
        collect_quality(frame, &labels.with(LINK, link.to_string()), quality);
    }
}

fn collect_quality(frame: &mut Frame, labels: &Labels, link: &LinkQuality) {
    let recoveries = [
        ("succeeded", link.successful_recoveries),
        ("failed", link.failed_recoveries),
    ];
    frame.add_each(&NVLINK_RECOVERIES, labels, OUTCOME, recoveries);
    let rates = [
        ("effective", link.effective_error_rate),
        ("symbol", link.symbol_error_rate),
    ];
    frame.add_each(&NVLINK_ERROR_RATE, labels, ERROR_TYPE, rates);
}

fn collect_nvlink_totals(frame: &mut Frame, labels: &Labels, nvlink: &NvLinkTotals) {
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

fn collect_fabric(frame: &mut Frame, labels: &Labels, fabric: &Fabric) {
    let is_registered = fabric.state == FabricState::Registered;
    let state = [(<&str>::from(fabric.state), is_registered)];
    frame.add_each(&FABRIC_REGISTERED, labels, FABRIC_STATE, state);
    if is_registered {
        let info = labels
            .with_known(CLUSTER_UUID, fabric.cluster.as_ref())
            .with_known(CLIQUE_ID, fabric.clique);
        frame.add(&FABRIC_INFO, &info, 1);
    }
    let health = (fabric.health).map(|it| (<&str>::from(it), it == FabricHealth::Healthy));
    frame.add_each(&FABRIC_HEALTHY, labels, FABRIC_STATE, health);
    let conditions = fabric.conditions.iter();
    let conditions = conditions.map(|&(condition, holds)| (<&str>::from(condition), holds));
    frame.add_each(&FABRIC_CONDITION, labels, REASON, conditions);
}

fn add_links(frame: &mut Frame, metric: &'static Metric, labels: &Labels, links: &[(u32, bool)]) {
    let links = links.iter().map(|&(link, up)| (link.to_string(), up));
    frame.add_each(metric, labels, LINK, links);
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
