//! The public library, which is built with or without the agent.

pub(crate) mod pool;
pub(crate) mod records;
pub(crate) mod reporter;
pub(crate) mod swap;
