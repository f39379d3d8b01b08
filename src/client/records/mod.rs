//! The records that applications send to the agent.

pub(crate) mod device;
pub(crate) mod memory;
mod numbers;
pub(crate) mod pool;
pub(crate) mod report;
pub(crate) mod timestamp;
