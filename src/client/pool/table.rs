//! A pool's totals and live allocations. The caller does the locking and supplies the time.

use std::collections::BinaryHeap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use foldhash::HashMap;

use super::allocation::{Allocation, AllocationId, LiveAllocation, PoolError};
use super::free_ranges::FreeRanges;
use super::rate::RateWindow;

/// A hash table with a smaller capacity is not worth shrinking.
const MIN_SHRINK_CAPACITY: usize = 1024;

static NEXT_POOL_ID: AtomicU64 = AtomicU64::new(0);

#[derive(Debug, Default)]
pub(super) struct AllocationTable {
    pub capacity: usize,
    pub active: usize,
    pub peak: usize,
    pub allocated_bytes: u64,
    pub allocations: RateWindow,
    pub deallocations: RateWindow,
    pool_id: u64,
    /// Maps each serial number to its allocation and the time at which it was tracked.
    live: HashMap<u64, (Allocation, Duration)>,
    /// `None` until an allocation comes with an offset.
    free_ranges: Option<FreeRanges>,
    bytes_without_offset: usize,
    requested_bytes: usize,
    bytes_without_request: usize,
}

impl AllocationTable {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            pool_id: NEXT_POOL_ID.fetch_add(1, Ordering::Relaxed),
            ..Self::default()
        }
    }

    pub fn allocate(
        &mut self,
        allocation: Allocation,
        now: Duration,
    ) -> Result<AllocationId, PoolError> {
        let size = allocation.size;
        let free = self.capacity - self.active;
        if let Some(requested) = allocation.requested.filter(|&requested| requested > size) {
            return Err(PoolError::RequestedAboveSize { requested, size });
        }
        if size > free {
            return Err(PoolError::OverCapacity { size, free });
        }
        match allocation.offset {
            Some(offset) => self.place(offset, size)?,
            None => self.bytes_without_offset += size,
        }
        match allocation.requested {
            Some(requested) => self.requested_bytes += requested,
            None => self.bytes_without_request += size,
        }
        self.active += size;
        self.peak = self.peak.max(self.active);
        self.allocated_bytes = self.allocated_bytes.wrapping_add(size as u64);
        let serial = self.allocations.total;
        self.allocations.count(now);
        self.live.insert(serial, (allocation, now));
        Ok(self.id(serial))
    }

    fn id(&self, serial: u64) -> AllocationId {
        let pool = self.pool_id;
        AllocationId { pool, serial }
    }

    fn place(&mut self, offset: usize, size: usize) -> Result<(), PoolError> {
        let end = offset.checked_add(size).filter(|&end| end <= self.capacity);
        let end = end.ok_or(PoolError::OutOfBounds { offset, size })?;
        let free = (self.free_ranges).get_or_insert_with(|| FreeRanges::new(self.capacity));
        if !free.take(offset..end) {
            return Err(PoolError::Overlap { offset, size });
        }
        Ok(())
    }

    pub fn free(&mut self, id: AllocationId, now: Duration) -> Result<(), PoolError> {
        if id.pool != self.pool_id {
            return Err(PoolError::UnknownId(id));
        }
        let Some((allocation, _)) = self.live.remove(&id.serial) else {
            return Err(PoolError::DoubleFree(id));
        };
        let size = allocation.size;
        match allocation.offset.zip(self.free_ranges.as_mut()) {
            Some((offset, free_ranges)) => free_ranges.release(offset..offset + size),
            None => self.bytes_without_offset -= size,
        }
        match allocation.requested {
            Some(requested) => self.requested_bytes -= requested,
            None => self.bytes_without_request -= size,
        }
        self.active -= size;
        self.deallocations.count(now);
        if self.live.capacity() > MIN_SHRINK_CAPACITY.max(self.live.len() * 8) {
            self.live.shrink_to(self.live.len() * 2);
        }
        Ok(())
    }

    pub fn free_blocks(&self) -> Option<Vec<usize>> {
        let free_ranges = self.free_ranges.as_ref()?;
        (self.bytes_without_offset == 0).then(|| free_ranges.sizes())
    }

    pub fn requested(&self) -> Option<usize> {
        (self.bytes_without_request == 0).then_some(self.requested_bytes)
    }

    /// Up to `limit` live allocations, ordered by `sort_key` of their size, then oldest first.
    pub fn list_sorted<R: Ord>(
        &self,
        tag: Option<&str>,
        limit: usize,
        now: Duration,
        sort_key: impl Fn(usize) -> R,
    ) -> Vec<LiveAllocation> {
        let mut first = BinaryHeap::new();
        for (&serial, (allocation, _)) in &self.live {
            if tag.is_none() || allocation.tag.as_deref() == tag {
                first.push((sort_key(allocation.size), serial));
                if first.len() > limit {
                    first.pop();
                }
            }
        }
        let describe = |(_, serial): (R, u64)| {
            let (allocation, tracked) = &self.live[&serial];
            LiveAllocation {
                id: self.id(serial),
                size: allocation.size,
                offset: allocation.offset,
                tag: allocation.tag.as_deref().map(str::to_owned),
                age: now.saturating_sub(*tracked),
            }
        };
        first.into_sorted_vec().into_iter().map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_shrinks_with_the_live_allocations() {
        let (mut table, now) = (AllocationTable::new(usize::MAX), Duration::ZERO);
        let ids: Vec<_> = (0..50_000)
            .map(|_| table.allocate(1.into(), now).unwrap())
            .collect();
        for id in ids {
            table.free(id, now).unwrap();
        }
        assert!(table.live.capacity() <= MIN_SHRINK_CAPACITY);
    }
}
