//! The rules for one failed allocation.
//!
//! Unless the request could never have fitted, the largest of three shares of the device is the
//! cause: idle memory inside the allocator, other processes, and this process outside its allocator.

use super::attribution::{JobInList, MainHolder, ProcessAttribution, held_by};
use super::finding::{DeviceUse, Fragments, OomFinding, Reach, Reason, RequiredMemory};
use super::free_space::{FreeSpace, SMALL_SEGMENT, segment_for};
use super::resident::{NotResident, Proof, maybe_unmapped, resident_figures};
use super::sizes::{BEYOND_ANY_DEVICE, BEYOND_COMPARISON, DRIVER_MARGIN, scraps, usual_overhead};
use super::{server, steps, trend};
use crate::model::oom::{AllocatorCause, BlockMap, FailedAllocation, Framework, ProcessesOnGpu};

/// `sampled` is the driver's latest list of the GPU's processes.
pub(crate) fn analyse(
    failure: &FailedAllocation,
    map: Option<&BlockMap>,
    sampled: Option<&ProcessesOnGpu>,
) -> OomFinding {
    let (resident, not_resident) = resident_figures(failure, map, sampled);
    let analysis = Analysis::new(&resident, not_resident, map, sampled);
    let reason = stated_reason(failure)
        .or_else(|| analysis.full())
        // A cap applies to what the allocator counts, resident or not.
        .or_else(|| over_limit(failure, &analysis))
        .or_else(|| analysis.had_space())
        .or_else(|| analysis.largest_share())
        .or_else(|| server::from_budget(failure))
        .unwrap_or_else(|| analysis.too_little_evidence());
    let maybe_unmapped = match reason {
        Reason::ExceedsDevice {
            need,
            total,
            overhead,
        } if not_resident.is_none() => {
            maybe_unmapped(failure, map, sampled, need.total() - (total - overhead))
        }
        _ => None,
    };
    let mut finding = OomFinding {
        maybe_unmapped,
        free_space: analysis.free_space,
        not_resident,
        trend: trend::of(failure),
        recent_growth: None,
        reason,
        advice: Vec::new(),
        failure: resident,
    };
    finding.advice = steps::for_finding(&finding, map);
    finding
}

/// The reason, where the message itself gives it.
fn stated_reason(failure: &FailedAllocation) -> Option<Reason> {
    Some(match failure.cause {
        AllocatorCause::NoMemory | AllocatorCause::Cap | AllocatorCause::Warning => return None,
        AllocatorCause::BufferLimit => Reason::BufferTooLarge,
        AllocatorCause::AddressSpace => Reason::AddressSpaceExhausted,
        AllocatorCause::Host(kind) => Reason::Host(kind),
        AllocatorCause::Server(refusal) => server::from_refusal(refusal, failure),
        AllocatorCause::ProgramTooLarge { needed, available } => {
            (needed > available).then_some(Reason::ProgramTooLarge { needed, available })?
        }
        AllocatorCause::TpuFree(free) => match failure.request? {
            request if request > free => Reason::ExceedsTpu { request, free },
            _ => Reason::Fragmented(Fragments {
                pool_free: free,
                device_free: None,
                device: None,
                is_capped: false,
            }),
        },
    })
}

/// A cap is on the allocator, and a library allocates outside it.
fn cap_on_request(failure: &FailedAllocation) -> Option<u64> {
    failure
        .binding_limit()
        .filter(|_| failure.library.is_none())
}

fn over_limit(counted: &FailedAllocation, analysis: &Analysis) -> Option<Reason> {
    let live = analysis
        .not_resident
        .map_or(analysis.live, |_| counted.active);
    if let Some((request, limit)) = counted.request.zip(cap_on_request(counted)) {
        let need = RequiredMemory { live, request };
        if need.total() > limit {
            return Some(Reason::ExceedsCap { need, limit });
        }
    }
    (counted.cause == AllocatorCause::Cap).then_some(Reason::RefusedByCap)
}

struct Analysis<'a> {
    failure: &'a FailedAllocation,
    not_resident: Option<NotResident>,
    map: Option<&'a BlockMap>,
    free_space: Option<FreeSpace>,
    /// Reserved bytes that are not available to the request.
    live: Option<u64>,
    /// The other reserved bytes.
    pool_free: Option<u64>,
    device: Option<DeviceUse>,
}

impl<'a> Analysis<'a> {
    fn new(
        failure: &'a FailedAllocation,
        not_resident: Option<NotResident>,
        map: Option<&'a BlockMap>,
        sampled: Option<&ProcessesOnGpu>,
    ) -> Self {
        let free_space = match (map, failure.request, failure.library) {
            (Some(map), Some(request), None) if !failure.map_is_later => {
                Some(FreeSpace::new(map, request, failure.stream, failure.pool))
            }
            _ => None,
        };
        // Free bytes in private pools count as live. PyTorch's message has added them already.
        let private = match (&free_space, failure.idle_in_private_pools, not_resident) {
            (Some(space), None, None) => space.in_private_pools,
            _ => 0,
        };
        let reserved = failure.reserved;
        let active = failure.active.map(|active| active + private);
        // CuPy empties its cache before it fails, so all that it still reserves is live.
        let is_emptied = failure.framework == Some(Framework::CuPy);
        let live = active.or(reserved.filter(|_| is_emptied));
        let pool_free = reserved
            .zip(live)
            .and_then(|(reserved, live)| reserved.checked_sub(live));

        let in_allocator = reserved.or(live).unwrap_or_default();
        let device = failure
            .device_total
            .zip(failure.device_free)
            .and_then(|(total, free)| {
                let used = total.checked_sub(free)?;
                let mut outside = ProcessAttribution::new(&failure.processes, sampled).divide(
                    in_allocator,
                    used.saturating_sub(in_allocator),
                    expected_outside(failure, total),
                );
                if not_resident.is_some_and(|it| it.job_is_guessed) && sampled.is_none() {
                    outside.neighbours.clear();
                    outside.job = JobInList::AnyOf(failure.processes.unidentified.clone());
                }
                Some(DeviceUse {
                    total,
                    free,
                    pool_free,
                    outside,
                })
            });
        Self {
            failure,
            not_resident,
            map,
            free_space,
            live,
            pool_free,
            device,
        }
    }

    fn need(&self) -> Option<RequiredMemory> {
        Some(RequiredMemory {
            live: self.live,
            request: self.failure.request?,
        })
    }

    fn full(&self) -> Option<Reason> {
        let need = self.need()?;
        let total = self.failure.device_total;
        if need.request >= BEYOND_ANY_DEVICE && total.is_none() || need.request >= BEYOND_COMPARISON
        {
            return Some(Reason::LargerThanAnyDevice {
                request: need.request,
            });
        }
        if let Some(NotResident {
            proof: Proof::DeviceUses(used),
            ..
        }) = self.not_resident
            && self.live >= Some(used)
            && !self.device_had_space()
        {
            return Some(Reason::Spilled);
        }
        let total = total?;
        // Contexts vary in size, so the overhead is estimated from the figures, within the usual range.
        let usual = usual_overhead(total);
        let overhead = self
            .device
            .as_ref()
            .map_or(usual, |DeviceUse { outside, .. }| {
                let unexplained = outside.total.saturating_sub(held_by(&outside.neighbours));
                unexplained.clamp(usual / 2, usual)
            });
        (need.total() > total - overhead).then_some(Reason::ExceedsDevice {
            need,
            total,
            overhead,
        })
    }

    /// The cap, if it kept the allocator from taking another segment.
    fn reached_cap(&self) -> Option<u64> {
        let segment = segment_for(self.failure.request?);
        let reserved = self.failure.reserved?;
        cap_on_request(self.failure).filter(|&limit| reserved + segment > limit)
    }

    fn device_had_space(&self) -> bool {
        let FailedAllocation {
            request,
            device_total,
            device_free,
            ..
        } = *self.failure;
        // Without a request, a device counts as having space if more than a context and 2% are free.
        // The free memory is read after the failure, so a large request may seem to fit narrowly.
        let needed = request.map(|request| segment_for(request) + DRIVER_MARGIN.max(request / 16));
        let needed = needed.or(device_total.map(|total| usual_overhead(total) + scraps(total)));
        needed
            .zip(device_free)
            .is_some_and(|(needed, free)| free > needed)
    }

    fn had_space(&self) -> Option<Reason> {
        let request = self.failure.request?;
        if self.map_has_space(request) {
            return Some(Reason::MapHadSpace);
        }
        (self.device_had_space() && self.reached_cap().is_none()).then_some(Reason::DeviceHadSpace)
    }

    /// Whether the block map has a usable block, or enough pages to remap, for the request.
    fn map_has_space(&self, request: u64) -> bool {
        let Some((map, space)) = self.map.zip(self.free_space.as_ref()) else {
            return false;
        };
        let has_one_stream = map
            .segments
            .is_sorted_by(|one, next| one.stream == next.stream);
        let stream_is_known = self.failure.stream.is_some() || has_one_stream;
        // PyTorch reports every small request with the size of the segment that it would have taken.
        let size_is_known = request != SMALL_SEGMENT;
        space.has_block && stream_is_known && size_is_known
            || space.remappable >= segment_for(request)
    }

    fn fragmented(&self, pool_free: u64) -> Reason {
        Reason::Fragmented(Fragments {
            pool_free,
            device_free: self.failure.device_free,
            device: self.device.clone(),
            is_capped: false,
        })
    }

    fn largest_share(&self) -> Option<Reason> {
        if let Some(limit) = self.reached_cap() {
            let idle = self.pool_free?;
            if idle <= scraps(self.failure.device_total.unwrap_or(limit)) {
                return Some(Reason::RefusedByCap);
            }
            // Of the device's free memory, the allocator could have had only the rest of its cap.
            let allowed = limit.saturating_sub(self.failure.reserved?);
            return Some(Reason::Fragmented(Fragments {
                pool_free: idle,
                device_free: self.failure.device_free.map(|free| free.min(allowed)),
                device: self.device.clone(),
                is_capped: true,
            }));
        }
        let Some(device) = self.device.clone() else {
            return self.within_allocator();
        };
        if self.device_had_space() {
            return None;
        }
        let (outside, scraps) = (&device.outside, scraps(device.total));
        let Some(idle) = self.pool_free else {
            return self.without_idle_bytes(device);
        };
        Some(if idle.max(outside.at_most) <= scraps {
            Reason::OnlyScraps(device)
        } else if idle >= outside.at_most {
            self.fragmented(idle)
        } else {
            let holder = outside
                .main_holder
                .filter(|_| outside.at_least > idle.max(scraps));
            Reason::HeldOutside { device, holder }
        })
    }

    /// What is not live may be idle inside the allocator or held outside it.
    fn without_idle_bytes(&self, device: DeviceUse) -> Option<Reason> {
        let outside = &device.outside;
        if self.live.is_some() && outside.at_most <= scraps(device.total) {
            return Some(Reason::OnlyScraps(device));
        }
        let listed = held_by(&outside.neighbours).min(outside.others);
        let leaves_too_little = self.need()?.total() + listed > device.total;
        let holder = outside.main_holder;
        (holder == Some(MainHolder::OtherProcesses) && leaves_too_little)
            .then_some(Reason::HeldOutside { device, holder })
    }

    /// Without the device's size or its free memory, nothing is known of what is outside the allocator.
    fn within_allocator(&self) -> Option<Reason> {
        let (need, reserved) = (self.need()?, self.failure.reserved?);
        let device_free = self.failure.device_free;
        // If the device's free memory is not known, count only bytes that the request could use.
        let idle = match (&self.free_space, device_free) {
            (Some(space), None) => self.pool_free?.min(space.usable_or_releasable),
            _ => self.pool_free?,
        };
        let reach = reserved + device_free.unwrap_or_default();
        if idle + device_free.unwrap_or_default() < need.request {
            return device_free.map(|_| Reach::ReservedAndFree(reach).too_small_for(need));
        }
        if idle > scraps(self.failure.device_total.unwrap_or(reach)) {
            return Some(self.fragmented(idle));
        }
        device_free.map(|_| Reason::OnlyIdleScraps {
            pool_free: idle,
            reserved,
        })
    }

    fn too_little_evidence(&self) -> Reason {
        let outside = self.device.as_ref().map(|device| device.outside.clone());
        Reason::TooLittleEvidence {
            pool_free: self.pool_free,
            outside: outside.filter(|_| self.live.is_some() && !self.device_had_space()),
        }
    }
}

/// What this process may hold outside its allocator without that being a cause.
fn expected_outside(failure: &FailedAllocation, device_total: u64) -> u64 {
    let mut context = usual_overhead(device_total);
    if failure.torch.loads_every_kernel {
        context += context / 2;
    }
    let server = failure
        .server
        .as_ref()
        .filter(|server| server.settings.kv_outside_allocator);
    context
        + server
            .and_then(|server| server.budget.kv_cache_bytes)
            .unwrap_or_default()
}
