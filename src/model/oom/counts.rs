//! Counts of the failed allocations that producers have reported.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::explanation::Verdict;
use crate::model::pushed::Owner;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct OomCounts {
    /// Since the agent started, for each verdict that a record can get.
    pub by_verdict: Vec<(Verdict, u64)>,
    /// The owners that reported a failure recently.
    pub owners: Vec<OwnerOoms>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct OwnerOoms {
    pub owner: Arc<Owner>,
    pub verdicts: Vec<VerdictCount>,
    /// Failures that a producer did not send.
    pub suppressed_by_producer: u64,
    /// Records that got no event of their own.
    pub suppressed_by_agent: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct VerdictCount {
    pub verdict: Verdict,
    pub count: u64,
    /// When the latest record arrived.
    pub last: DateTime<Utc>,
}
