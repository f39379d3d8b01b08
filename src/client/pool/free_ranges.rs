//! The free ranges of a pool's address space.

use std::collections::BTreeMap;
use std::ops::Range;

/// Maps the end of each free range to its start. Allocators mostly take from the front of a range,
/// and that leaves the key unchanged.
#[derive(Debug)]
pub(super) struct FreeRanges(BTreeMap<usize, usize>);

impl FreeRanges {
    pub fn new(capacity: usize) -> Self {
        Self(BTreeMap::from_iter((capacity > 0).then_some((capacity, 0))))
    }

    /// Marks `range` as used. Returns false, and changes nothing, if any of it is not free.
    pub fn take(&mut self, range: Range<usize>) -> bool {
        if range.is_empty() {
            return true;
        }
        let Some((&end, start)) = self.0.range_mut(range.end..).next() else {
            return false;
        };
        if *start > range.start {
            return false;
        }
        let before = std::mem::replace(start, range.end);
        if end == range.end {
            self.0.remove(&end);
        }
        if before < range.start {
            self.0.insert(range.start, before);
        }
        true
    }

    /// Frees a range that was taken, and merges it with its neighbours.
    pub fn release(&mut self, range: Range<usize>) {
        if range.is_empty() {
            return;
        }
        let mut following = self.0.range_mut(range.start..).peekable();
        let before = following
            .next_if(|(end, _)| **end == range.start)
            .map(|(_, start)| *start);
        let start = before.unwrap_or(range.start);
        match following.next() {
            Some((_, next_start)) if *next_start == range.end => *next_start = start,
            _ => drop(self.0.insert(range.end, start)),
        }
        if before.is_some() {
            self.0.remove(&range.start);
        }
    }

    /// The sizes of the free ranges, in order of address.
    pub fn sizes(&self) -> Vec<usize> {
        self.0.iter().map(|(end, start)| end - start).collect()
    }
}
