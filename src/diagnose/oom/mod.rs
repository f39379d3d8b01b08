//! Why an allocation failed, and whether one would fit.

mod analysis;
pub(crate) mod attribution;
mod choice;
pub(crate) mod failing_process;
pub(crate) mod finding;
pub(crate) mod free_space;
pub(crate) mod recent;
pub(crate) mod request;
pub(crate) mod resident;
mod server;
mod server_steps;
pub(crate) mod sizes;
mod steps;
#[cfg(test)]
mod tests;
pub(crate) mod trend;

pub(crate) use analysis::analyse;
#[cfg(test)]
pub(crate) use choice::main_failure;
pub(crate) use choice::{totals, totals_with};
