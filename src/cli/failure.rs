//! How a command fails.

use std::fmt::Display;

/// Why a command ends early, in one line for standard error.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    /// Bad usage or configuration: exit status 2.
    #[error("{0}")]
    Usage(String),
    /// Exit status 1.
    #[error("{0}")]
    Failed(String),
}

impl Failure {
    pub fn usage(cause: impl Display) -> Self {
        Self::Usage(cause.to_string())
    }

    pub fn failed(cause: impl Display) -> Self {
        Self::Failed(cause.to_string())
    }
}
