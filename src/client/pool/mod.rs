//! Tracks the allocations in one of an application's memory pools.

mod allocation;
mod free_ranges;
mod rate;
mod table;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::sync::Mutex;
use std::time::Duration;

use chrono::Utc;
use rustix::time::{ClockId, clock_gettime};

pub use self::allocation::{Allocation, AllocationId, LiveAllocation, PoolError};
use self::table::AllocationTable;
use crate::client::records::memory::{
    MemoryFragmentationSnapshot, MemoryPressureLevel, MemoryPressureSnapshot, shortfall,
};
use crate::client::records::pool::PoolStats;
use crate::client::swap::SwapMeter;
use crate::sync::Lock;

/// Tracks one memory pool. It allocates no pool memory itself: call it, from any thread, when your
/// allocator allocates or frees.
///
/// ```
/// use vramscope::{Allocation, Pool};
///
/// let pool = Pool::new(0, 1000);
/// let weights = pool.track_allocation(Allocation::new(200).at(600).tag("weights"))?;
/// assert_eq!(pool.fragmentation_snapshot().largest_free_block, Some(600));
/// pool.track_deallocation(weights)?;
/// # Ok::<(), vramscope::PoolError>(())
/// ```
#[derive(Debug)]
pub struct Pool {
    device_id: i32,
    pub(crate) gpu: Option<String>,
    table: Mutex<AllocationTable>,
    /// Has its own lock, so that reading `/proc/meminfo` never delays an allocation.
    swap: Mutex<SwapMeter>,
}

impl Pool {
    /// An empty pool of `capacity` bytes. `device_id` is in your own numbering.
    pub fn new(device_id: i32, capacity: usize) -> Self {
        Self {
            device_id,
            gpu: None,
            table: Mutex::new(AllocationTable::new(capacity)),
            swap: Mutex::default(),
        }
    }

    /// Names the pool's GPU by its UUID (`GPU-…`), so that its series join the GPU's own.
    #[must_use]
    pub fn on_gpu(mut self, uuid: impl Into<String>) -> Self {
        self.gpu = Some(uuid.into());
        self
    }

    /// Records an allocation, given as a size in bytes or as an [`Allocation`].
    ///
    /// # Errors
    ///
    /// If the allocation does not fit, overlaps a live one, or is smaller than its requested size.
    /// The pool is then unchanged.
    pub fn track_allocation(
        &self,
        allocation: impl Into<Allocation>,
    ) -> Result<AllocationId, PoolError> {
        let allocation = allocation.into();
        let now = now();
        self.table.locked().allocate(allocation, now)
    }

    /// Records a free.
    ///
    /// # Errors
    ///
    /// If `id` was already freed or is from another pool. The pool is then unchanged.
    pub fn track_deallocation(&self, id: AllocationId) -> Result<(), PoolError> {
        let now = now();
        self.table.locked().free(id, now)
    }

    /// Rates are over the last 60 s. `swap_activity` is the host's change since the previous call.
    pub fn pressure_snapshot(&self) -> MemoryPressureSnapshot {
        let swap_change = self.swap.locked().sample().map_or(None, |(_, bytes)| bytes);
        let now = now();
        let mut table = self.table.locked();
        let (active, capacity) = (table.active as u64, table.capacity as u64);
        MemoryPressureSnapshot {
            timestamp: Utc::now(),
            device_id: self.device_id,
            pressure_level: MemoryPressureLevel::of(active, capacity),
            available_memory_ratio: shortfall(active, capacity).unwrap_or(f64::NAN),
            allocation_rate: table.allocations.per_second(now),
            deallocation_rate: table.deallocations.per_second(now),
            gc_pressure: None,
            swap_activity: swap_change.map(|bytes| bytes as f64),
        }
    }

    /// The figures about free blocks are `Some` only if every live allocation has an offset, and
    /// internal fragmentation only if every one has a requested size. The time taken is
    /// proportional to the number of free blocks.
    pub fn fragmentation_snapshot(&self) -> MemoryFragmentationSnapshot {
        let table = self.table.locked();
        let timestamp = Utc::now();
        let (capacity, active) = (table.capacity, table.active);
        let blocks = table.free_blocks();
        let requested = table.requested();
        drop(table);
        let free = capacity - active;
        let largest = (blocks.as_ref()).map(|sizes| sizes.iter().copied().fold(0, usize::max));
        let external = largest.and_then(|largest| shortfall(largest as u64, free as u64));
        MemoryFragmentationSnapshot {
            timestamp,
            device_id: self.device_id,
            total_memory: capacity,
            free_memory: free,
            largest_free_block: largest,
            fragmentation_ratio: external,
            free_block_distribution: blocks,
            external_fragmentation: external,
            internal_fragmentation: requested
                .and_then(|bytes| shortfall(bytes as u64, active as u64)),
        }
    }

    /// Up to `limit` live allocations with `tag` (or any tag), oldest first. Scans all allocations.
    pub fn oldest_allocations(&self, tag: Option<&str>, limit: usize) -> Vec<LiveAllocation> {
        self.table.locked().list_sorted(tag, limit, now(), |_| ())
    }

    /// Up to `limit` live allocations with `tag` (or any tag), largest first. Scans all
    /// allocations.
    pub fn largest_allocations(&self, tag: Option<&str>, limit: usize) -> Vec<LiveAllocation> {
        self.table.locked().list_sorted(tag, limit, now(), Reverse)
    }

    pub(crate) fn stats(&self) -> PoolStats {
        let table = self.table.locked();
        PoolStats {
            timestamp: Utc::now(),
            device_id: self.device_id,
            reserved_bytes: Some(table.capacity as u64),
            active_bytes: Some(table.active as u64),
            peak_bytes: Some(table.peak as u64),
            allocations_total: Some(table.allocations.total),
            deallocations_total: Some(table.deallocations.total),
            allocated_bytes_total: Some(table.allocated_bytes),
            ..PoolStats::default()
        }
    }
}

/// Accurate to a few milliseconds, and several times cheaper than `Instant::now`.
fn now() -> Duration {
    let time = clock_gettime(ClockId::MonotonicCoarse);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
