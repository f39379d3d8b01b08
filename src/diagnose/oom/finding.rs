//! The finding on one failed allocation. Sizes are in bytes.

use chrono::{DateTime, Utc};

use super::attribution::{MainHolder, OutsideMemory};
use super::free_space::FreeSpace;
use super::recent::{self, RecentGrowth};
use super::resident::NotResident;
use super::sizes::{DRIVER_MARGIN, SMALLEST_DEVICE, scraps};
use super::trend::Trend;
use crate::diagnose::advice::Advice;
use crate::model::history::GpuHistory;
use crate::model::oom::{FailedAllocation, HostMemory, ProcessesOnGpu, Refusal, Verdict};

#[derive(Debug, Clone)]
pub(crate) struct OomFinding {
    /// Without the bytes that are not resident.
    pub failure: FailedAllocation,
    pub not_resident: Option<NotResident>,
    /// The part of the live bytes that sleep mode may have unmapped, if the verdict depends on it.
    pub maybe_unmapped: Option<u64>,
    /// Known only from a block map of the moment of the failure.
    pub free_space: Option<FreeSpace>,
    pub trend: Option<Trend>,
    /// Known only to the agent.
    pub recent_growth: Option<RecentGrowth>,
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
    /// The device's size is not known, so `reach` may have been small because of other processes.
    ExceedsReach {
        need: RequiredMemory,
        reach: Reach,
    },
    /// The process could reach less than any GPU has, so most of its device was held outside the allocator.
    TinyReach(Reach),
    /// vLLM's V0 measures what is in use outside PyTorch, other processes included.
    ServerFoundHeld {
        held: u64,
        total: u64,
    },
    /// The allocator counts more live memory than the device has in use.
    Spilled,
    /// Idle memory and what is outside the allocator are each too small to be a cause.
    OnlyScraps(DeviceUse),
    /// The same for idle memory, where the device's size is not known.
    OnlyIdleScraps {
        pool_free: u64,
        reserved: u64,
    },
    ProgramTooLarge {
        needed: u64,
        available: u64,
    },
    /// A server's weights and activations alone exceed the device.
    BudgetTooLarge {
        needed: u64,
        available: u64,
    },
    ExceedsTpu {
        request: u64,
        free: u64,
    },
    /// A server had allocated its budget, and its log lacks the device's figures at the failure.
    ServerFilledDevice,
    ExceedsCap {
        need: RequiredMemory,
        limit: u64,
    },
    /// The allocator reports a cap, but not its size, or it had reserved all that the cap allows.
    RefusedByCap,
    BufferTooLarge,
    Fragmented(Fragments),
    /// `holder` is `None` if nothing says whose the memory is.
    HeldOutside {
        device: DeviceUse,
        holder: Option<MainHolder>,
    },
    /// Other processes held this much of the device when the server started.
    HeldAtStart {
        total: u64,
        free: u64,
        wanted: Option<u64>,
    },
    Refused(Refusal),
    Host(HostMemory),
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

/// The most that the process could have had.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Reach {
    ReservedAndFree(u64),
    FreeAtStart(u64),
}

impl Reach {
    /// Why a request beyond this failed.
    pub(super) fn too_small_for(self, need: RequiredMemory) -> Reason {
        match self.bytes() < SMALLEST_DEVICE {
            true => Reason::TinyReach(self),
            false => Reason::ExceedsReach { need, reach: self },
        }
    }

    pub fn bytes(self) -> u64 {
        let (Self::ReservedAndFree(bytes) | Self::FreeAtStart(bytes)) = self;
        bytes
    }
}

/// Idle memory inside the allocator that the request could not use.
#[derive(Debug, Clone)]
pub(crate) struct Fragments {
    pub pool_free: u64,
    pub device_free: Option<u64>,
    pub device: Option<DeviceUse>,
    /// `device_free` is only what a cap left to the allocator.
    pub is_capped: bool,
}

impl Fragments {
    pub fn free(&self) -> u64 {
        self.pool_free + self.device_free.unwrap_or_default()
    }
}

/// How the whole device was used.
#[derive(Debug, Clone)]
pub(crate) struct DeviceUse {
    pub total: u64,
    pub free: u64,
    pub pool_free: Option<u64>,
    pub outside: OutsideMemory,
}

impl OomFinding {
    /// Adds what the GPU's history says of the other processes before the failure at `time`.
    pub fn add_history(
        &mut self,
        sampled: &ProcessesOnGpu,
        history: &GpuHistory,
        time: DateTime<Utc>,
    ) {
        let device = match &self.reason {
            Reason::HeldOutside { device, .. } => Some(device),
            Reason::Fragmented(fragments) => fragments.device.as_ref(),
            _ => None,
        };
        // A pid that only the message has may be from another PID namespace than the history's.
        let is_sampled = |pid| (sampled.neighbours.iter()).any(|it| it.process.pid == pid);
        self.recent_growth = device.and_then(|device| {
            let neighbours = device.outside.neighbours.iter();
            let neighbours = neighbours.filter(|it| is_sampled(it.process.pid));
            recent::growth(neighbours, scraps(device.total), history, time)
        });
    }

    pub fn verdict(&self) -> Verdict {
        match &self.reason {
            Reason::LargerThanAnyDevice { .. }
            | Reason::ExceedsDevice { .. }
            | Reason::ExceedsReach { .. }
            | Reason::Spilled
            | Reason::OnlyScraps(_)
            | Reason::OnlyIdleScraps { .. }
            | Reason::ProgramTooLarge { .. }
            | Reason::BudgetTooLarge { .. }
            | Reason::ExceedsTpu { .. }
            | Reason::ServerFilledDevice => Verdict::Full,
            Reason::HeldAtStart { .. }
            | Reason::Refused(Refusal::Unbalanced { .. } | Refusal::FreeMemoryChanged) => {
                Verdict::Neighbour
            }
            Reason::ExceedsCap { .. }
            | Reason::RefusedByCap
            | Reason::BufferTooLarge
            | Reason::Refused(_) => Verdict::Limit,
            Reason::TinyReach(_) | Reason::ServerFoundHeld { .. } => Verdict::OutsideAllocator,
            Reason::Fragmented(_) => Verdict::Fragmented,
            Reason::HeldOutside { holder, .. } => match holder {
                Some(MainHolder::OtherProcesses) => Verdict::Neighbour,
                Some(MainHolder::ThisProcess) => Verdict::NonFramework,
                None => Verdict::OutsideAllocator,
            },
            Reason::Host(HostMemory::Shared) => Verdict::SharedMemory,
            Reason::Host(_) => Verdict::HostMemory,
            Reason::AddressSpaceExhausted
            | Reason::MapHadSpace
            | Reason::DeviceHadSpace
            | Reason::TooLittleEvidence { .. } => Verdict::Unknown,
        }
    }

    /// False if a figure that the evidence lacks could change the verdict.
    pub fn is_certain(&self) -> bool {
        let job_is_guessed = self.not_resident.is_some_and(|it| it.job_is_guessed);
        let has_request = self.failure.request.is_some();
        let FailedAllocation {
            request,
            device_free,
            ..
        } = self.failure;
        let seems_to_fit = request
            .zip(device_free)
            .is_some_and(|(request, free)| free > request + DRIVER_MARGIN);
        let is_by_share = matches!(
            self.reason,
            Reason::Fragmented(_) | Reason::HeldOutside { .. } | Reason::OnlyScraps(_)
        );
        if seems_to_fit && is_by_share && self.failure.binding_limit().is_none() {
            return false;
        }
        match &self.reason {
            Reason::ExceedsReach { .. }
            | Reason::TinyReach(_)
            | Reason::Spilled
            | Reason::OnlyIdleScraps { .. }
            | Reason::ServerFilledDevice
            | Reason::HeldAtStart { wanted: None, .. }
            | Reason::Refused(Refusal::FreeMemoryChanged) => false,
            Reason::Fragmented(fragments) => {
                has_request && fragments.device.is_some() && self.not_resident.is_none()
            }
            // Memory of unknown owner may be two shares, each smaller than the idle one.
            Reason::HeldOutside { device, holder } => {
                let idle = device.pool_free.unwrap_or_default();
                !job_is_guessed && (holder.is_some() || device.outside.at_most / 2 > idle)
            }
            _ => self.verdict().names_a_cause() && !job_is_guessed && self.maybe_unmapped.is_none(),
        }
    }
}
