//! A failed allocation: its record on the wire, the evidence read from it, and its explanation.

mod block_map;
mod counts;
mod evidence;
mod explanation;
mod record;

pub(crate) use block_map::{Block, BlockMap, CallSite, Holder, MAX_BYTES, PoolId, Segment};
pub(crate) use counts::{OomCounts, OwnerOoms, VerdictCount};
pub(crate) use evidence::{
    AllocatorCause, Evidence, FailedAllocation, Framework, ProcessMemory, ProcessesOnGpu,
};
pub(crate) use explanation::{DeviceTotals, Explanation, Term, Verdict};
pub(crate) use record::OomRecord;
