//! An allocator's live figures and counters: the record of `/v1/pools`.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PoolStats {
    #[serde(deserialize_with = "super::timestamp::required")]
    pub timestamp: DateTime<Utc>,
    pub device_id: i32,
    /// Bytes that the allocator has reserved from the driver.
    pub reserved_bytes: Option<u64>,
    /// The reserved bytes that live allocations use.
    pub active_bytes: Option<u64>,
    /// The highest value of `active_bytes` so far.
    pub peak_bytes: Option<u64>,
    /// Free bytes in partly used segments, which cannot go back to the driver.
    pub stranded_bytes: Option<u64>,
    pub allocations_total: Option<u64>,
    pub deallocations_total: Option<u64>,
    pub allocated_bytes_total: Option<u64>,
    pub ooms_total: Option<u64>,
    /// Allocations that succeeded only after the allocator emptied its cache.
    pub retries_total: Option<u64>,
}
