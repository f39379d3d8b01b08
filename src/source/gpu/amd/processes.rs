//! A card's process list, merged from DRM fdinfo and the compute driver.

use super::context::AmdContext;
use super::kfd;
use crate::model::gpu::{Memory, PciAddress, ProcessList, ProcessUsage};
use crate::sync::Lock;

/// Reads how much of the card's memory each process holds now. `None` if that is unknown.
pub(super) fn list(
    context: &AmdContext,
    card: PciAddress,
    memory: Option<Memory>,
) -> Option<ProcessList> {
    let files = context.drm_files.locked().clone();
    let from_fdinfo = files.memory_by_pid(&context.config.procfs, card).ok()?;
    let mut held = from_fdinfo.clone();
    // Both sources describe the same buffers, and either may miss some, so keep the larger figure.
    for (pid, bytes) in kfd::memory_by_pid(&context.config.sysfs, card).ok()? {
        let known = held.entry(pid).or_default();
        *known = Some(bytes).max(*known);
    }
    if held.is_empty() && !files.complete {
        return None;
    }
    let mut usages = Vec::new();
    for (pid, mut bytes) in held {
        if memory.is_some_and(|memory| bytes > Some(memory.total)) {
            bytes = None;
            context.tracker.count_implausible(1);
        }
        usages.push(ProcessUsage {
            pid,
            memory: bytes,
            ..ProcessUsage::default()
        });
    }
    let used = memory.filter(|_| files.complete).map(|memory| memory.used);
    let describe = |pid| match from_fdinfo.contains_key(&pid) {
        true => context.processes.describe_listed(pid),
        false => context.processes.describe(pid),
    };
    Some(ProcessList::new(usages, used, describe))
}
