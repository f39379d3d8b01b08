//! The rules for one failed allocation. The first rule that its figures satisfy decides.

use super::attribution::{MainHolder, OutsideMemory, ProcessAttribution, held_by};
use super::finding::{Fragments, HeldOutside, OomFinding, Reason, RequiredMemory};
use super::free_space::{FreeSpace, SMALL_SEGMENT, segment_for};
use crate::diagnose::advice::Advice;
use crate::model::oom::{AllocatorCause, BlockMap, FailedAllocation, Framework, ProcessesOnGpu};

/// A request this large is a mistake on any device.
const BEYOND_ANY_DEVICE: u64 = 1 << 50;

type Conclusion = (Reason, Vec<Advice>);

/// `sampled` is the driver's latest list of the GPU's processes.
pub(crate) fn analyse(
    failure: &FailedAllocation,
    map: Option<&BlockMap>,
    sampled: Option<&ProcessesOnGpu>,
) -> OomFinding {
    let analysis = Analysis::new(failure, map, sampled);
    let (reason, advice) = analysis
        .out_of_addresses()
        .or_else(|| analysis.full())
        .or_else(|| analysis.over_limit())
        .or_else(|| analysis.fragmented())
        .or_else(|| analysis.held_outside())
        .unwrap_or_else(|| analysis.too_little_evidence());
    OomFinding {
        failure: failure.clone(),
        free_space: analysis.free_space,
        reason,
        advice,
    }
}

/// What a CUDA context, its kernels and the driver usually take from a device.
pub(super) fn usual_overhead(device_total: u64) -> u64 {
    (device_total / 8).min(1 << 30)
}

struct Analysis<'a> {
    failure: &'a FailedAllocation,
    map: Option<&'a BlockMap>,
    free_space: Option<FreeSpace>,
    /// Reserved bytes that are not available to the request.
    live: Option<u64>,
    /// The other reserved bytes.
    pool_free: Option<u64>,
    outside: Option<OutsideMemory>,
}

impl<'a> Analysis<'a> {
    fn new(
        failure: &'a FailedAllocation,
        map: Option<&'a BlockMap>,
        sampled: Option<&ProcessesOnGpu>,
    ) -> Self {
        let FailedAllocation {
            device_total,
            device_free,
            reserved,
            ..
        } = *failure;
        let free_space = match (map, failure.request) {
            (Some(map), Some(request)) if !failure.map_is_later => {
                Some(FreeSpace::new(map, request, failure.stream, failure.pool))
            }
            _ => None,
        };
        // Free bytes in private pools count as live. PyTorch's message has added them already.
        let private = match (&free_space, failure.idle_in_private_pools) {
            (Some(space), None) => space.in_private_pools,
            _ => 0,
        };
        let active = failure.active.map(|active| active + private);
        // CuPy empties its cache before it fails, so all that it still reserves is live.
        let live = active.or(reserved.filter(|_| failure.framework == Some(Framework::CuPy)));
        let in_allocator = reserved.or(live).unwrap_or_default();
        let outside = difference(device_total, device_free).map(|used| {
            ProcessAttribution::new(&failure.processes, sampled)
                .divide(in_allocator, used.saturating_sub(in_allocator))
        });

        Self {
            failure,
            map,
            free_space,
            live,
            pool_free: difference(reserved, active),
            outside,
        }
    }

    fn need(&self) -> Option<RequiredMemory> {
        Some(RequiredMemory {
            live: self.live,
            request: self.failure.request?,
        })
    }

    fn out_of_addresses(&self) -> Option<Conclusion> {
        (self.failure.cause == AllocatorCause::AddressSpace).then(|| {
            (
                Reason::AddressSpaceExhausted,
                vec![Advice::UseFewerAddressRanges],
            )
        })
    }

    fn full(&self) -> Option<Conclusion> {
        let need = self.need()?;
        let request = need.request;
        if request >= BEYOND_ANY_DEVICE {
            return Some((
                Reason::LargerThanAnyDevice { request },
                vec![Advice::CheckShape],
            ));
        }
        let total = self.failure.device_total?;
        // Contexts vary in size, so the overhead is estimated from the figures, within the usual range.
        let usual = usual_overhead(total);
        let overhead = self.outside.as_ref().map_or(usual, |outside| {
            let unexplained = outside.total.saturating_sub(held_by(&outside.neighbours));
            unexplained.clamp(usual / 2, usual)
        });
        let shortfall = need.total().saturating_sub(total - overhead);
        if shortfall == 0 {
            return None;
        }
        let mapped_private = self.free_space.as_ref().map(|space| space.in_private_pools);
        let idle_private = self.failure.idle_in_private_pools.or(mapped_private);
        let advice = those_that_apply([
            (request > total, Advice::CheckShape),
            (true, Advice::UseLess(shortfall)),
            (true, Advice::ShardOrOffload),
            (idle_private >= Some(shortfall), Advice::ShrinkPrivatePools),
            (true, Advice::LookForLeak),
        ]);
        Some((
            Reason::ExceedsDevice {
                need,
                total,
                overhead,
            },
            advice,
        ))
    }

    fn over_limit(&self) -> Option<Conclusion> {
        let raise = Advice::RaiseCap(self.failure.framework);
        if let Some((need, limit)) = self.need().zip(self.failure.binding_limit())
            && need.total() > limit
        {
            let advice = vec![raise, Advice::UseLess(need.total() - limit)];
            return Some((Reason::ExceedsCap { need, limit }, advice));
        }
        (self.failure.cause == AllocatorCause::Cap).then(|| (Reason::RefusedByCap, vec![raise]))
    }

    fn fragmented(&self) -> Option<Conclusion> {
        let FailedAllocation {
            device_total,
            device_free,
            framework,
            ..
        } = *self.failure;
        let request = self.failure.request?;
        // If the device's free memory is not known, count only bytes that the request could use.
        let pool_free = match (&self.free_space, device_free) {
            (Some(space), None) => self.pool_free?.min(space.usable_or_releasable),
            _ => self.pool_free?,
        };
        let surplus = (pool_free + device_free.unwrap_or_default()).checked_sub(request)?;
        if self.map_has_space(request) {
            return Some((Reason::MapHadSpace, vec![Advice::CaptureBlockMap]));
        }
        let overhead = device_total.map_or(0, usual_overhead);
        let segment = segment_for(request);
        let capped = (self.failure.binding_limit().zip(self.failure.reserved))
            .is_some_and(|(limit, reserved)| reserved + segment > limit);
        let device_had_space = !capped && device_free > Some(segment + overhead);
        if pool_free == 0 || device_had_space && pool_free < request {
            return Some((Reason::DeviceHadSpace, vec![Advice::LookForHiddenCap]));
        }

        // This can look like fragmentation when another process holds most of the GPU.
        let larger_outside = self
            .outside
            .clone()
            .filter(|outside| outside.total > pool_free + overhead);
        let mut advice = Vec::from_iter(larger_outside.as_ref().map(advice_on));
        let expandable = self
            .map
            .is_some_and(|map| map.segments.iter().any(|segment| segment.expandable));
        advice.extend(match framework {
            _ if expandable => Some(Advice::AlreadyExpandable),
            Some(Framework::PyTorch) => Some(Advice::EnableExpandableSegments),
            Some(Framework::Xla) => Some(Advice::PreallocateXlaPool),
            _ => None,
        });
        let streams_matter = self
            .free_space
            .as_ref()
            .is_some_and(|space| space.on_other_streams > space.usable);
        let nearly_full = device_total.is_some_and(|total| surplus < total / 50);
        advice.extend(those_that_apply([
            (true, Advice::KeepSizesSteady),
            (streams_matter, Advice::UseOneStream),
            (nearly_full, Advice::NearlyFull),
            (device_had_space, Advice::LookForHiddenCap),
            (capped, Advice::RaiseCap(framework)),
        ]));
        let fragments = Fragments {
            request,
            pool_free,
            device_free,
            larger_outside,
        };
        Some((Reason::Fragmented(fragments), advice))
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

    fn held_outside(&self) -> Option<Conclusion> {
        let need = self.need()?;
        let outside = self.outside.clone()?;
        let (device_total, device_free) =
            self.failure.device_total.zip(self.failure.device_free)?;
        let is_neighbour = outside.main_holder? == MainHolder::OtherProcesses;
        // Without the allocator's free bytes, fragmentation is ruled out only if the listed
        // neighbours leave too little for the job.
        let listed = held_by(&outside.neighbours).min(outside.others);
        if self.pool_free.is_none() && !(is_neighbour && need.total() + listed > device_total) {
            return None;
        }
        let mut advice = vec![advice_on(&outside)];
        advice.extend(is_neighbour.then_some(Advice::CheckRankDevices));
        if let Some(pool_free) = self.pool_free {
            advice.push(Advice::UseLess(
                need.request.saturating_sub(device_free + pool_free),
            ));
        }
        let held = HeldOutside {
            request: need.request,
            device_total,
            device_free,
            pool_free: self.pool_free,
            outside,
        };
        Some((Reason::HeldOutside(held), advice))
    }

    fn too_little_evidence(&self) -> Conclusion {
        let FailedAllocation {
            framework,
            active,
            device_total,
            ..
        } = *self.failure;
        let is_xla = framework == Some(Framework::Xla);
        // JAX has no hook at the failure, so `run` would add nothing once the live bytes are known.
        let advice = those_that_apply([
            (!(is_xla && active.is_some()), Advice::RunWithAgent),
            (
                self.free_space.is_some() && device_total.is_none(),
                Advice::GiveDeviceMemory,
            ),
            (is_xla, Advice::XlaDefaultCap),
            (framework.is_none(), Advice::FailedOutsideAllocator),
        ]);
        let outside = self.outside.clone().filter(|_| self.live.is_some());
        (
            Reason::TooLittleEvidence {
                pool_free: self.pool_free,
                outside,
            },
            advice,
        )
    }
}

fn advice_on(outside: &OutsideMemory) -> Advice {
    match outside.main_holder {
        Some(MainHolder::OtherProcesses) => Advice::MoveNeighbours,
        Some(MainHolder::ThisProcess) => Advice::LookOutsideAllocator,
        None => Advice::RunWithAgent,
    }
}

fn those_that_apply(steps: impl IntoIterator<Item = (bool, Advice)>) -> Vec<Advice> {
    steps
        .into_iter()
        .filter_map(|(applies, step)| applies.then_some(step))
        .collect()
}

fn difference(whole: Option<u64>, part: Option<u64>) -> Option<u64> {
    whole?.checked_sub(part?)
}
