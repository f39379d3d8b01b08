//! The processes on a GPU or in a MIG instance.

use std::cmp::Reverse;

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
    answered.then_some(ListedProcesses { usages, complete })
}

/// Sets the utilisation of each process that has a new sample. `usages` must be sorted by pid.
/// `last_seen` is the time of the newest sample so far, in microseconds since the Unix epoch.
pub(super) fn add_utilization(
    device: &Device,
    calls: &mut Calls,
    usages: &mut [ProcessUsage],
    last_seen: &mut u64,
) {
    const NAME: ReadingName = "utilisation by process";
    if usages.is_empty() {
        return;
    }
    // The driver may take a second between samples, and the clock may have been set back.
    let a_second_ago = chrono::Utc::now().timestamp_micros() - 1_000_000;
    let since = a_second_ago.unsigned_abs().min(*last_seen);
    let Some(mut samples) = calls.query(NAME, || processes::utilization(device, since)) else {
        return;
    };
    samples.sort_unstable_by_key(|sample| sample.timeStamp);
    for sample in samples {
        *last_seen = sample.timeStamp;
        let position = usages.binary_search_by_key(&sample.pid, |usage| usage.pid);
        let Some(usage) = position.ok().and_then(|position| usages.get_mut(position)) else {
            continue;
        };
        let mut ratio = |percent: u32| calls.check(NAME, PERCENT.convert(percent.into()));
        usage.memory_busy = ratio(sample.memUtil);
        usage.utilization = Utilization {
            general: ratio(sample.smUtil),
            encoder: ratio(sample.encUtil),
            decoder: ratio(sample.decUtil),
        };
    }
}
