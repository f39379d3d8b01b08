//! The readings that serve only metrics, and so are not taken if those are not exported.

#[derive(Debug, Clone, Copy)]
pub(crate) struct OptionalReadings {
    pub agent_process: bool,
    pub workload_memory: bool,
    pub workload_stalls: bool,
}

impl Default for OptionalReadings {
    fn default() -> Self {
        Self {
            agent_process: true,
            workload_memory: true,
            workload_stalls: true,
        }
    }
}
