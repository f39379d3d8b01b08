//! The lists of processes and GPUs that the job's Python processes add to in its folder.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::model::gpu::GpuId;
use crate::model::job::{MAX_GPUS, MAX_PIDS};

/// The job's Python processes. Of too many, keeps the first (the ranks) and the last (their workers).
pub(super) fn pids(folder: &Path) -> Vec<u32> {
    let list = fs::read_to_string(folder.join("pids")).unwrap_or_default();
    let mut pids: Vec<u32> = list.lines().flat_map(str::parse).collect();
    let excess = pids.len().saturating_sub(MAX_PIDS);
    if excess > 0 {
        pids.drain(MAX_PIDS / 2..MAX_PIDS / 2 + excess);
    }
    pids
}

pub(super) fn gpus(folder: &Path) -> Vec<GpuId> {
    let list = fs::read_to_string(folder.join("gpus")).unwrap_or_default();
    let gpus: BTreeSet<_> = list.split_whitespace().map(GpuId::from).collect();
    gpus.into_iter().take(MAX_GPUS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_many_processes_the_first_and_the_last_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        let lines: String = (100_000..200_000).map(|pid| format!("{pid}\n")).collect();
        fs::write(folder.path().join("pids"), lines).unwrap();
        let expected: Vec<u32> = (100_000..100_512).chain(199_488..200_000).collect();
        assert_eq!(pids(folder.path()), expected);
    }
}
