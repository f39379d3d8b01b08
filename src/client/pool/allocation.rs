//! The types that callers pass to a pool and get back from it.

use std::borrow::Cow;
use std::time::Duration;

/// One allocation. Its optional offset and requested size let the pool compute fragmentation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Allocation {
    pub(super) size: usize,
    pub(super) offset: Option<usize>,
    pub(super) requested: Option<usize>,
    pub(super) tag: Option<Cow<'static, str>>,
}

impl Allocation {
    /// An allocation that holds `size` bytes, padding included.
    pub fn new(size: usize) -> Self {
        Self {
            size,
            offset: None,
            requested: None,
            tag: None,
        }
    }

    /// Sets the offset, in bytes from the start of the pool.
    #[must_use]
    pub fn at(mut self, offset: usize) -> Self {
        self.offset = Some(offset);
        self
    }

    /// Sets the number of bytes that the caller asked for, before padding.
    #[must_use]
    pub fn requested(mut self, bytes: usize) -> Self {
        self.requested = Some(bytes);
        self
    }

    /// Sets a tag, by which live allocations can be listed.
    #[must_use]
    pub fn tag(mut self, tag: impl Into<Cow<'static, str>>) -> Self {
        self.tag = Some(tag.into());
        self
    }
}

impl From<usize> for Allocation {
    fn from(size: usize) -> Self {
        Self::new(size)
    }
}

/// Identifies a tracked allocation. Ids are never reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct AllocationId {
    pub(super) pool: u64,
    pub(super) serial: u64,
}

/// An allocation that has not been freed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LiveAllocation {
    /// What [`Pool::track_allocation`](super::Pool::track_allocation) returned.
    pub id: AllocationId,
    /// The size in bytes.
    pub size: usize,
    /// The offset, if one was given.
    pub offset: Option<usize>,
    /// The tag, if one was given.
    pub tag: Option<String>,
    /// The time since the allocation was tracked.
    pub age: Duration,
}

/// Why a pool rejected an allocation or a free. The pool is unchanged.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PoolError {
    /// The pool has fewer free bytes than the allocation holds.
    #[error("{size} bytes do not fit: {free} are free")]
    OverCapacity {
        /// The allocation's size.
        size: usize,
        /// The pool's free bytes.
        free: usize,
    },
    /// The allocation ends past the end of the pool.
    #[error("{size} bytes at offset {offset} end past the end of the pool")]
    OutOfBounds {
        /// The allocation's offset.
        offset: usize,
        /// The allocation's size.
        size: usize,
    },
    /// A live allocation holds some of the same bytes.
    #[error("{size} bytes at offset {offset} overlap a live allocation")]
    Overlap {
        /// The allocation's offset.
        offset: usize,
        /// The allocation's size.
        size: usize,
    },
    /// More was requested than the allocation holds.
    #[error("{requested} bytes were requested, but the allocation holds only {size}")]
    RequestedAboveSize {
        /// The requested bytes.
        requested: usize,
        /// The allocation's size.
        size: usize,
    },
    /// The allocation was freed before.
    #[error("{0:?} was already freed")]
    DoubleFree(AllocationId),
    /// The id is from another pool.
    #[error("{0:?} is not from this pool")]
    UnknownId(AllocationId),
}
