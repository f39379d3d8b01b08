//! The processes on a GPU or in a MIG instance.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use nvml_wrapper::Device;

use super::calls::{Calls, ReadingName};
use super::plausible::MAX_BYTES;
use crate::model::gpu::{ProcessUsage, Utilization};
use crate::source::gpu::nvidia::ffi::processes::{self, ProcessKind};
use crate::source::gpu::nvidia::protocol::ListedProcesses;
use crate::source::gpu::scale::PERCENT;

const LISTS: [(ReadingName, ProcessKind); 3] = [
    ("compute processes", ProcessKind::Compute),
    ("graphics processes", ProcessKind::Graphics),
    ("MPS processes", ProcessKind::Mps),
];

#[derive(Clone, Copy)]
pub(super) struct ProcessActivity {
    pub utilization: Utilization,
    pub memory_busy: Option<f64>,
}

/// Lists each process once, sorted by pid. `None` if no list could be read. If `device` is a MIG
/// instance, `mig` has its ids.
pub(super) fn list(
    device: &Device,
    calls: &mut Calls,
    mig: Option<(u32, u32)>,
) -> Option<ListedProcesses> {
    let mut usages = Vec::new();
    let mut answered = false;
    let mut complete = true;
    for (name, kind) in LISTS {
        let call = || processes::running(device, kind);
        // One instance may be forbidden while the next is not.
        let entries = match mig {
            Some(_) if !calls.is_unsupported(name) => calls.query_always(name, call),
            _ => calls.query(name, call),
        };
        answered |= entries.is_some();
        complete &= entries.is_some() || calls.is_unsupported(name);
        for entry in entries.into_iter().flatten() {
            let memory = match entry.usedGpuMemory {
                // This means "not available", as under WSL.
                u64::MAX => None,
                bytes => calls.check(name, (bytes <= MAX_BYTES).then_some(bytes)),
            };
            let ids = (entry.gpuInstanceId, entry.computeInstanceId);
            usages.push(ProcessUsage {
                pid: entry.pid,
                memory,
                mig: mig.or((ids.0 != u32::MAX && ids.1 != u32::MAX).then_some(ids)),
                ..ProcessUsage::default()
            });
        }
    }
    // A process that is in several lists shows all of its memory in each, so keep one entry.
    usages.sort_unstable_by_key(|usage| (usage.pid, usage.mig, Reverse(usage.memory)));
    usages.dedup_by_key(|usage| (usage.pid, usage.mig));
    answered.then_some(ListedProcesses {
        usages,
        complete,
        ..ListedProcesses::default()
    })
}

/// The newest sample of each process that has one. `last_seen` is the time of the newest sample so
/// far, in microseconds since the Unix epoch.
pub(super) fn utilization(
    device: &Device,
    calls: &mut Calls,
    last_seen: &mut u64,
) -> BTreeMap<u32, ProcessActivity> {
    const NAME: ReadingName = "utilisation by process";
    // The driver may take a second between samples, and the clock may have been set back.
    let a_second_ago = chrono::Utc::now().timestamp_micros() - 1_000_000;
    let since = a_second_ago.unsigned_abs().min(*last_seen);
    let samples = calls.query(NAME, || processes::utilization(device, since));
    let mut samples = samples.unwrap_or_default();
    samples.sort_unstable_by_key(|sample| sample.timeStamp);
    let mut by_pid = BTreeMap::new();
    for sample in samples {
        *last_seen = sample.timeStamp;
        let mut ratio = |percent: u32| calls.check(NAME, PERCENT.convert(percent.into()));
        let activity = ProcessActivity {
            memory_busy: ratio(sample.memUtil),
            utilization: Utilization {
                general: ratio(sample.smUtil),
                encoder: ratio(sample.encUtil),
                decoder: ratio(sample.decUtil),
            },
        };
        by_pid.insert(sample.pid, activity);
    }
    by_pid
}
