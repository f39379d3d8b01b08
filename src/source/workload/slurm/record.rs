//! What `packaging/slurm/vramscope-job-mapping` records of a job: lines of `key=value`.

use crate::model::text::one_line;
use crate::source::files;
use crate::source::workload::cgroup_ids::is_sluid;

const VERSION: &str = "1";
const MAX_NAME_BYTES: usize = 253;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct JobRecord {
    pub boot: Option<String>,
    pub sluid: Option<String>,
    pub user: Option<String>,
    pub account: Option<String>,
    /// The job's GPUs, by names that do not depend on their order.
    pub gpus: Vec<String>,
    /// Slurm's own indices of those GPUs that the prolog could not identify.
    pub unknown_gpus: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("it is not a job record of version {VERSION}")]
pub(super) struct UnknownVersion;

impl JobRecord {
    /// Other keys are the prolog's own, or a later release's.
    pub fn parse(text: &str) -> Result<Self, UnknownVersion> {
        if files::value(text, "version=") != Some(VERSION) {
            return Err(UnknownVersion);
        }
        let value = |key| files::value(text, key).filter(|value| !value.is_empty());
        let line = |key| value(key).map(|value| one_line(value, MAX_NAME_BYTES));
        let gpus = value("gpus=").unwrap_or_default().split_whitespace();
        Ok(Self {
            boot: line("boot="),
            sluid: line("sluid=").filter(|sluid| is_sluid(sluid)),
            user: line("user="),
            account: line("account="),
            gpus: gpus.map(str::to_owned).collect(),
            unknown_gpus: line("unknown_gpus="),
        })
    }
}
