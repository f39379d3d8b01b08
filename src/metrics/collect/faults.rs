//! Xids and other counts from the kernel log.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};

use super::identity::gpu_labels;
use crate::metrics::catalog::faults::*;
use crate::metrics::catalog::labels::{HW_ID, HW_VENDOR};
use crate::metrics::frame::{Frame, Labels};
use crate::model::fault::{FaultCounts, XidClass, XidGpu, XidKind};
use crate::model::gpu::{Gpu, Vendor};

/// One GPU's Xids. Merges counts that were recorded separately before the GPU was identified.
struct GpuXids {
    labels: Labels,
    watched: bool,
    by_code: BTreeMap<u32, (u64, DateTime<Utc>)>,
}

pub(super) fn collect(frame: &mut Frame, faults: &FaultCounts, gpus: &[Gpu]) {
    let nvidia = || {
        gpus.iter()
            .filter(|gpu| gpu.identity.vendor == Vendor::Nvidia)
    };
    let mut by_gpu = BTreeMap::new();
    for gpu in nvidia() {
        let watched = faults.log_watched || gpu.xids_watched;
        let xids = GpuXids::new(&XidGpu::of(&gpu.identity), watched);
        by_gpu.insert(gpu.identity.uuid.clone(), xids);
    }
    for counted in &faults.xids {
        let gpu = counted.gpu.clone().among(nvidia().map(|gpu| &gpu.identity));
        let xids = by_gpu
            .entry(gpu.id())
            .or_insert_with(|| GpuXids::new(&gpu, faults.log_watched));
        let (count, last) = xids.by_code.entry(counted.xid).or_insert((0, counted.last));
        *count += counted.count;
        *last = counted.last.max(*last);
    }
    for xids in by_gpu.values() {
        xids.collect(frame);
    }
    let ooms = while_watched(faults.driver_ooms, faults.log_watched && !by_gpu.is_empty());
    frame.add(&DRIVER_OOMS, &Labels::NONE, ooms);
    let overruns = while_watched(faults.log_overruns, faults.log_watched);
    frame.add(&LOG_OVERRUNS, &Labels::NONE, overruns);
}

/// A count of 0 is known only while its source is being watched.
fn while_watched(count: u64, watched: bool) -> Option<u64> {
    (watched || count > 0).then_some(count)
}

impl GpuXids {
    fn new(gpu: &XidGpu, watched: bool) -> Self {
        let labels = match &gpu.identity {
            Some(identity) => gpu_labels(identity),
            None => Labels::of(HW_VENDOR, Vendor::Nvidia.name()).with(HW_ID, gpu.id().to_string()),
        };
        Self {
            labels,
            watched,
            by_code: BTreeMap::new(),
        }
    }

    fn collect(&self, frame: &mut Frame) {
        for (&xid, &(count, last)) in &self.by_code {
            let labels = self.labels.with(XID, xid.to_string());
            frame.add(&XID_ERRORS, &labels, count);
            let labels = labels.with(CLASS, XidKind::of(xid).class.as_str());
            let seconds = last.timestamp_micros() as f64 / 1e6;
            frame.add(&XID_LAST_SEEN, &labels, seconds);
        }
        for &class in XidClass::ALL {
            let of_class = self
                .by_code
                .iter()
                .filter(|(xid, _)| XidKind::of(**xid).class == class);
            let count = while_watched(of_class.map(|(_, (count, _))| count).sum(), self.watched);
            let labels = self.labels.with(CLASS, class.as_str());
            frame.add(&XID_CLASS_ERRORS, &labels, count);
        }
    }
}
