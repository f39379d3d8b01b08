//! The finding on one failed allocation. Sizes are in bytes.

use super::attribution::{MainHolder, OutsideMemory};
use super::free_space::FreeSpace;
use crate::diagnose::advice::Advice;
use crate::model::oom::{FailedAllocation, Verdict};

#[derive(Debug, Clone)]
pub(crate) struct OomFinding {
    pub failure: FailedAllocation,
    /// Known only from a block map of the moment of the failure.
    pub free_space: Option<FreeSpace>,
    pub reason: Reason,
    pub advice: Vec<Advice>,
}

#[derive(Debug, Clone)]
pub(crate) enum Reason {
    LargerThanAnyDevice {
        request: u64,
    },
    /// `overhead` is what the CUDA context takes of `total`.
    ExceedsDevice {
        need: RequiredMemory,
        total: u64,
        overhead: u64,
    },
    ExceedsCap {
        need: RequiredMemory,
        limit: u64,
    },
    /// The allocator reports a cap, but not its size.
    RefusedByCap,
    Fragmented(Fragments),
    HeldOutside(HeldOutside),
    AddressSpaceExhausted,
    /// The block map could have served the request, so it was not taken at the failure.
    MapHadSpace,
    DeviceHadSpace,
    /// `outside` is there only if its holders are the open question.
    TooLittleEvidence {
        pool_free: Option<u64>,
        outside: Option<OutsideMemory>,
    },
}

/// A request and the live memory beside it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RequiredMemory {
    pub live: Option<u64>,
    pub request: u64,
}

impl RequiredMemory {
    /// A lower bound if the live memory is not known.
    pub fn total(self) -> u64 {
        self.live.unwrap_or_default() + self.request
    }
}

/// Free memory that would cover the request if it were in one piece.
#[derive(Debug, Clone)]
pub(crate) struct Fragments {
    pub request: u64,
    pub pool_free: u64,
    pub device_free: Option<u64>,
    /// The memory outside the allocator, if freeing that would gain more.
    pub larger_outside: Option<OutsideMemory>,
}

#[derive(Debug, Clone)]
pub(crate) struct HeldOutside {
    pub request: u64,
    pub device_total: u64,
    pub device_free: u64,
    pub pool_free: Option<u64>,
    pub outside: OutsideMemory,
}

impl OomFinding {
    pub fn verdict(&self) -> Verdict {
        match &self.reason {
            Reason::LargerThanAnyDevice { .. } | Reason::ExceedsDevice { .. } => Verdict::Full,
            Reason::ExceedsCap { .. } | Reason::RefusedByCap => Verdict::Limit,
            Reason::Fragmented(_) => Verdict::Fragmented,
            Reason::HeldOutside(held) => match held.outside.main_holder {
                Some(MainHolder::OtherProcesses) => Verdict::Neighbour,
                Some(MainHolder::ThisProcess) => Verdict::NonFramework,
                None => Verdict::Unknown,
            },
            Reason::AddressSpaceExhausted
            | Reason::MapHadSpace
            | Reason::DeviceHadSpace
            | Reason::TooLittleEvidence { .. } => Verdict::Unknown,
        }
    }
}
