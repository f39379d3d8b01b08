//! The checks on each route's records.

mod field;
pub(crate) mod job;
pub(crate) mod oom;
pub(crate) mod report;
pub(crate) mod snapshots;
