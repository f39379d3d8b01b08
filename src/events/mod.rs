//! Pure functions from reports, faults and failed allocations to events.

pub(crate) mod fault;
pub(crate) mod health;
pub(crate) mod job;
pub(crate) mod oom;
pub(crate) mod oom_kill;
pub(crate) mod other_fault;
pub(crate) mod public;
pub(crate) mod report;
pub(crate) mod workload;
