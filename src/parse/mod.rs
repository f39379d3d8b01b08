//! Bytes to facts: tools' logs, kernel lines, allocators' snapshots and out-of-memory messages.

pub(crate) mod kernel;
pub(crate) mod lines;
pub(crate) mod oom;
pub(crate) mod snapshot;
pub(crate) mod tools;
