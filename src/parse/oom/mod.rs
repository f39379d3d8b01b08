//! Out-of-memory messages and records. `runtimes` lists the wordings that are recognised.

pub(crate) mod log;
mod mention;
mod record;
mod runtimes;
mod squeezed;
#[cfg(test)]
pub(super) mod tests;
mod wording;

pub(crate) use record::read_record;
