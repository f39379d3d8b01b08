//! The checks on each route's records.

pub(crate) mod job;
pub(crate) mod oom;
pub(crate) mod report;
pub(crate) mod snapshots;
