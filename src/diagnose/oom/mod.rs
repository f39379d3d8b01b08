//! Why an allocation failed, and whether one would fit.

mod analysis;
pub(crate) mod attribution;
mod choice;
pub(crate) mod failing_process;
pub(crate) mod finding;
pub(crate) mod free_space;
pub(crate) mod request;
#[cfg(test)]
mod tests;

pub(crate) use analysis::analyse;
pub(crate) use choice::{failure_of_each_device, main_failure, totals};
