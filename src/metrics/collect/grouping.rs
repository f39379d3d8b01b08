//! How finely processes and pushed records are told apart.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Grouping {
    ByProcess,
    /// Without the process ids and the per-rank source names, which never recur.
    ByWorkload,
}
