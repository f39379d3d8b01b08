use std::thread;

use vramscope::{Allocation, AllocationId, MemoryPressureLevel, Pool, PoolError};

/// A reference implementation, with one flag for every byte.
struct NaivePool {
    used: Vec<bool>,
    /// The id, offset, size and requested size of each live allocation.
    live: Vec<(AllocationId, usize, usize, usize)>,
}

impl NaivePool {
    fn free_blocks(&self) -> Vec<usize> {
        self.used
            .split(|&used| used)
            .map(<[bool]>::len)
            .filter(|&run| run > 0)
            .collect()
    }

    fn expected_error(&self, offset: usize, size: usize) -> Option<PoolError> {
        let free = self.free_blocks().iter().sum();
        match self.used.get(offset..offset + size) {
            _ if size > free => Some(PoolError::OverCapacity { size, free }),
            None => Some(PoolError::OutOfBounds { offset, size }),
            Some(bytes) => bytes
                .contains(&true)
                .then_some(PoolError::Overlap { offset, size }),
        }
    }

    fn assert_matches(&self, pool: &Pool) {
        let snapshot = pool.fragmentation_snapshot();
        let blocks = self.free_blocks();
        let free = blocks.iter().sum::<usize>();
        let largest = blocks.iter().copied().max().unwrap_or(0);
        let held = self.used.len() - free;
        let requested = self.live.iter().map(|live| live.3).sum::<usize>();
        let ratio =
            |part: usize, whole: usize| (whole > 0).then(|| 1.0 - part as f64 / whole as f64);
        assert_eq!(snapshot.free_memory, free);
        assert_eq!(snapshot.largest_free_block, Some(largest));
        assert_eq!(snapshot.free_block_distribution, Some(blocks));
        assert_eq!(snapshot.external_fragmentation, ratio(largest, free));
        assert_eq!(snapshot.fragmentation_ratio, ratio(largest, free));
        assert_eq!(snapshot.internal_fragmentation, ratio(requested, held));
    }
}

#[test]
fn placement_figures_match_a_naive_model() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let capacity = random.usize(1..64);
        let pool = Pool::new(0, capacity);
        pool.track_allocation(Allocation::new(0).at(0)).unwrap();
        let mut model = NaivePool {
            used: vec![false; capacity],
            live: Vec::new(),
        };
        for _ in 0..150 {
            if model.live.is_empty() || random.u8(..4) > 0 {
                let (offset, size) = (random.usize(..=capacity), random.usize(..8));
                let requested = random.usize(..=size);
                let tracked =
                    pool.track_allocation(Allocation::new(size).at(offset).requested(requested));
                assert_eq!(
                    tracked.clone().err(),
                    model.expected_error(offset, size),
                    "seed {seed}"
                );
                if let Ok(id) = tracked {
                    model.used[offset..offset + size].fill(true);
                    model.live.push((id, offset, size, requested));
                }
            } else {
                let (id, offset, size, _) =
                    model.live.swap_remove(random.usize(..model.live.len()));
                model.used[offset..offset + size].fill(false);
                pool.track_deallocation(id).unwrap();
                assert_eq!(pool.track_deallocation(id), Err(PoolError::DoubleFree(id)));
            }
            model.assert_matches(&pool);
        }
    }
}

#[test]
fn placement_is_unknown_while_any_allocation_lacks_an_offset() {
    let pool = Pool::new(0, 1000);
    assert_eq!(pool.fragmentation_snapshot().largest_free_block, None);
    let unplaced = pool.track_allocation(100).unwrap();
    pool.track_allocation(Allocation::new(100).at(0).requested(50))
        .unwrap();
    let unknown = pool.fragmentation_snapshot();
    assert_eq!(unknown.free_memory, 800);
    assert_eq!(unknown.largest_free_block, None);
    assert_eq!(unknown.free_block_distribution, None);
    assert_eq!(unknown.fragmentation_ratio, None);
    assert_eq!(unknown.external_fragmentation, None);
    assert_eq!(unknown.internal_fragmentation, None);
    pool.track_deallocation(unplaced).unwrap();
    let known = pool.fragmentation_snapshot();
    assert_eq!(known.largest_free_block, Some(900));
    assert_eq!(known.internal_fragmentation, Some(0.5));
}

#[test]
fn a_rejected_call_leaves_the_pool_unchanged() {
    let (pool, other) = (Pool::new(0, 100), Pool::new(0, 100));
    pool.track_allocation(90).unwrap();
    let other_pools_id = other.track_allocation(1).unwrap();
    assert_eq!(
        pool.track_deallocation(other_pools_id),
        Err(PoolError::UnknownId(other_pools_id))
    );
    assert_eq!(
        pool.track_allocation(11),
        Err(PoolError::OverCapacity { size: 11, free: 10 })
    );
    assert!(matches!(
        pool.track_allocation(Allocation::new(2).at(usize::MAX)),
        Err(PoolError::OutOfBounds { .. })
    ));
    assert!(matches!(
        pool.track_allocation(Allocation::new(2).requested(3)),
        Err(PoolError::RequestedAboveSize { .. })
    ));
    let pressure = pool.pressure_snapshot();
    assert_eq!(pool.fragmentation_snapshot().free_memory, 10);
    assert_eq!(pressure.pressure_level, MemoryPressureLevel::High);
    assert_eq!(pressure.allocation_rate, 1.0 / 60.0);
    assert_eq!(pressure.deallocation_rate, 0.0);
}

#[test]
fn swap_activity_needs_a_previous_snapshot() {
    let pool = Pool::new(0, 100);
    let (first, second) = (pool.pressure_snapshot(), pool.pressure_snapshot());
    assert_eq!((first.swap_activity, first.gc_pressure), (None, None));
    assert!(second.swap_activity.is_some());
}

#[test]
fn live_allocations_are_listed_by_age_size_and_tag() {
    let pool = Pool::new(0, 1000);
    let ids = [(10, "cache"), (40, "batch"), (30, "cache"), (20, "cache")].map(|(size, tag)| {
        pool.track_allocation(Allocation::new(size).tag(tag))
            .unwrap()
    });
    pool.track_deallocation(ids[0]).unwrap();
    let sizes = |listed: Vec<vramscope::LiveAllocation>| {
        listed.iter().map(|live| live.size).collect::<Vec<_>>()
    };
    assert_eq!(sizes(pool.oldest_allocations(None, 2)), [40, 30]);
    assert_eq!(
        sizes(pool.oldest_allocations(Some("cache"), usize::MAX)),
        [30, 20]
    );
    pool.track_allocation(Allocation::new(35).tag(String::from("cache")))
        .unwrap();
    assert_eq!(sizes(pool.largest_allocations(Some("cache"), 2)), [35, 30]);
}

#[test]
fn threads_share_one_pool() {
    let pool = Pool::new(0, 1 << 20);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let ids: Vec<_> = (0..1000)
                    .map(|_| pool.track_allocation(8).unwrap())
                    .collect();
                ids[1..]
                    .iter()
                    .for_each(|&id| pool.track_deallocation(id).unwrap());
            });
        }
    });
    assert_eq!(pool.fragmentation_snapshot().free_memory, (1 << 20) - 4 * 8);
}
