//! GPUs that the agent reads itself.

pub(crate) mod device;
pub(crate) mod health;
pub(crate) mod links;
pub(crate) mod mig;
pub(crate) mod process;
pub(crate) mod readings;
