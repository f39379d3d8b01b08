//! Converts NVML's results to the model. One reading's failure does not affect the others.

pub(super) mod calls;
pub(super) mod details;
pub(super) mod identity;
pub(super) mod links;
pub(super) mod plausible;
mod processes;
mod profile;
pub(super) mod readings;
pub(super) mod usage;
