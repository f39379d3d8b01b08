//! PCIe and NVLink.

use std::time::Instant;

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::PcieUtilCounter;
use nvml_wrapper_sys::bindings::field_id::*;

use super::calls::{Calls, NvmlField};
use super::plausible::{self, KIB_PER_SECOND};
use super::profile;
use crate::model::gpu::{NvLink, Pcie, Traffic};
use crate::source::gpu::nvidia::ffi;

const ALL_LINKS: u32 = u32::MAX;
const MAX_LINKS: u64 = 64;

const LINK_COUNT: NvmlField = ("NVLink", NVML_FI_DEV_NVLINK_LINK_COUNT);
const KIB_SENT: NvmlField = ("NVLink data sent", NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX);
const KIB_RECEIVED: NvmlField = (
    "NVLink data received",
    NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX,
);
const FLIT_ERRORS: NvmlField = (
    "NVLink flit errors",
    NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL,
);
const DATA_ERRORS: NvmlField = (
    "NVLink data errors",
    NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL,
);
const REPLAYS: NvmlField = (
    "NVLink replays",
    NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL,
);
const RECOVERIES: NvmlField = (
    "NVLink recoveries",
    NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL,
);
const V5_SENT: NvmlField = ("NVLink 5 bytes sent", NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES);
const V5_RECEIVED: NvmlField = (
    "NVLink 5 bytes received",
    NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES,
);
const V5_RECOVERIES: NvmlField = (
    "NVLink 5 recoveries",
    NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,
);
const V5_ERRORS: NvmlField = (
    "NVLink 5 receive errors",
    NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS,
);

/// Keeps the previous byte counts, for rates and to detect a counter that wraps.
#[derive(Default)]
pub struct LinkReader {
    pcie_bytes: [Option<u64>; 2],
    pcie_wrapped: bool,
    nvlink_bytes: Option<(Instant, Traffic<u64>)>,
}

impl LinkReader {
    pub(super) fn pcie(&mut self, device: &Device, calls: &mut Calls) -> Pcie {
        let replays = calls.within("PCIe replays", 0..=u32::MAX - 1, || {
            device.pcie_replay_counter()
        });
        Pcie {
            generation: calls.within("PCIe generation", 1..=16, || device.current_pcie_link_gen()),
            max_generation: calls
                .within("top PCIe generation", 1..=16, || device.max_pcie_link_gen()),
            width: calls.within("PCIe lanes", 1..=64, || device.current_pcie_link_width()),
            max_width: calls.within("top PCIe lanes", 1..=64, || device.max_pcie_link_width()),
            replays: replays.map(u64::from),
            bytes: self.pcie_bytes(device, calls),
            sampled_rate: sampled_pcie_rate(device, calls),
        }
    }

    /// A counter that has wrapped once is dropped for good, because it could wrap many times
    /// between two readings.
    fn pcie_bytes(&mut self, device: &Device, calls: &mut Calls) -> Traffic<u64> {
        if !self.pcie_wrapped {
            let fields = [
                ("PCIe bytes sent", NVML_FI_DEV_PCIE_COUNT_TX_BYTES),
                ("PCIe bytes received", NVML_FI_DEV_PCIE_COUNT_RX_BYTES),
            ];
            let bytes = calls.counts(device, fields);
            for (before, now) in self.pcie_bytes.iter_mut().zip(bytes) {
                self.pcie_wrapped |= now.is_some() && now < *before;
                *before = now.or(*before);
            }
            if !self.pcie_wrapped {
                let [transmit, receive] = bytes;
                return Traffic { transmit, receive };
            }
        }
        calls.mark_unsupported("PCIe byte counters that do not wrap");
        Traffic::default()
    }

    pub(super) fn nvlink(&mut self, device: &Device, calls: &mut Calls) -> NvLink {
        let [count] = calls.fields(device, 0, [LINK_COUNT], |count| {
            plausible::count(count).filter(|&count| count <= MAX_LINKS)
        });
        let Some(count @ 1..) = count else {
            return NvLink::default();
        };
        let mut links = Vec::new();
        for link in 0..count as u32 {
            let is_up = calls.query_always("NVLink state", || ffi::nvlink_is_up(device, link));
            links.extend(is_up.map(|is_up| (link, is_up)));
        }
        let to_bytes = |kib| plausible::count(kib)?.checked_mul(1024);
        let [sent, received] = calls.fields(device, ALL_LINKS, [KIB_SENT, KIB_RECEIVED], to_bytes);
        let [flit_errors, data_errors, replays, recoveries] =
            calls.counts(device, [FLIT_ERRORS, DATA_ERRORS, REPLAYS, RECOVERIES]);
        // NVLink 5 has its own fields, one for each link. They may count differently, so they
        // replace only an unsupported field, never a failed one.
        let mut or_nvlink5 = |total, (name, _): NvmlField, newer| match calls.is_unsupported(name) {
            true => sum_over_links(device, calls, &links, newer),
            false => total,
        };
        let bytes = Traffic {
            transmit: or_nvlink5(sent, KIB_SENT, V5_SENT),
            receive: or_nvlink5(received, KIB_RECEIVED, V5_RECEIVED),
        };
        NvLink {
            bytes,
            rate: self.nvlink_rate(bytes),
            crc_flit_errors: flit_errors,
            crc_data_errors: data_errors,
            replay_errors: replays,
            recovery_errors: or_nvlink5(recoveries, RECOVERIES, V5_RECOVERIES),
            receive_errors: or_nvlink5(None, FLIT_ERRORS, V5_ERRORS),
            links,
        }
    }

    fn nvlink_rate(&mut self, bytes: Traffic<u64>) -> Traffic<f64> {
        let now = Instant::now();
        let Some((then, before)) = self.nvlink_bytes.replace((now, bytes)) else {
            return Traffic::default();
        };
        let rate = |after: Option<u64>, before: Option<u64>| {
            Some(after?.checked_sub(before?)? as f64 / (now - then).as_secs_f64())
        };
        Traffic {
            transmit: rate(bytes.transmit, before.transmit),
            receive: rate(bytes.receive, before.receive),
        }
    }
}

/// Each call samples the bus for 20 ms, so it is made only on GPUs without GPM.
fn sampled_pcie_rate(device: &Device, calls: &mut Calls) -> Traffic<f64> {
    if profile::is_supported(device, calls) {
        return Traffic::default();
    }
    let mut read = |direction| {
        calls.measure("PCIe throughput", &KIB_PER_SECOND, || {
            device.pcie_throughput(direction)
        })
    };
    Traffic {
        transmit: read(PcieUtilCounter::Send),
        receive: read(PcieUtilCounter::Receive),
    }
}

/// Unknown unless every link answers: a partial sum would read as a counter reset.
fn sum_over_links(
    device: &Device,
    calls: &mut Calls,
    links: &[(u32, bool)],
    (name, id): NvmlField,
) -> Option<u64> {
    if links.is_empty() {
        return None;
    }
    let fields = links.iter().map(|&(link, _)| (id, link));
    let sum = calls.query(name, || ffi::fields::read(device, fields)?.sum())?;
    calls.check(name, plausible::count(sum))
}
