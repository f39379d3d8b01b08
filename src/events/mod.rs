//! Pure functions from reports, faults and failed allocations to events.

pub(crate) mod fault;
pub(crate) mod job;
pub(crate) mod oom;
pub(crate) mod oom_kill;
pub(crate) mod report;
