//! Why a producer's events were refused.

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(crate) enum Unavailable {
    #[error("the agent's standard output, where events go, is not being read fast enough")]
    StdoutBlocked,
    #[error("the agent cannot write to its standard output, where events go: {0}")]
    StdoutFailed(rustix::io::Errno),
    #[error("the spool is full for this sender until the OTLP receiver has taken earlier events")]
    Full,
    /// The only case in which a retry cannot succeed.
    #[error(
        "these events exceed one sender's quota in the spool: send fewer at once, or raise --spool.max-size"
    )]
    LargerThanQuota,
    #[error("the spool's disk is not keeping up")]
    SlowDisk,
    #[error("the spool cannot be written: {0}")]
    Unwritable(String),
}
