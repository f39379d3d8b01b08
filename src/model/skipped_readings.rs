//! The readings that serve only metrics, and so are not taken if those are not exported.

use super::gpu::ReadingKind;

#[derive(Debug, Clone, Default)]
pub(crate) struct SkippedReadings {
    pub agent_process: bool,
    pub workload_memory: bool,
    pub workload_stalls: bool,
    pub of_gpus: Vec<ReadingKind>,
}
