//! Pressure, pools and devices as producers report them.

use super::labels::{PRODUCER, WORKLOAD};
use super::metric::Label;

pub(crate) const MAX_SIZE: Label = "max_size";

metrics! { "Pressure, pools and pushed devices";
    PRESSURE_LEVEL = Gauge("vramscope.pressure.level", None, [PRODUCER, WORKLOAD],
        "Memory pressure: 0 Low, 1 Medium (over 70% used), 2 High (over 85%), 3 Critical (over 95%).");
    PRESSURE_AVAILABLE = Gauge("vramscope.pressure.available", Ratio, [PRODUCER, WORKLOAD],
        "The fraction of memory that is still available.");
    ALLOCATION_RATE = Gauge("vramscope.pressure.allocations_per_second", None, [PRODUCER, WORKLOAD],
        "Allocations a second, as the producer averages them.");
    DEALLOCATION_RATE = Gauge("vramscope.pressure.deallocations_per_second", None, [PRODUCER, WORKLOAD],
        "Deallocations a second, as the producer averages them.");
    GC_PRESSURE = Gauge("vramscope.pressure.gc", None, [PRODUCER, WORKLOAD],
        "The producer's own measure of garbage-collection pressure.");
    SWAP_DELTA = Gauge("vramscope.pressure.swap_delta", Bytes, [PRODUCER, WORKLOAD],
        "The signed change in the host's swap use since the source's previous sample.");

    POOL_CAPACITY = UpDown("vramscope.pool.capacity", Bytes, [PRODUCER, WORKLOAD],
        "The pool's size. For a caching allocator, what it had reserved at its last block map.");
    POOL_FREE = UpDown("vramscope.pool.free", Bytes, [PRODUCER, WORKLOAD], "Bytes of the pool that no allocation holds.");
    POOL_LARGEST_FREE_BLOCK = Gauge("vramscope.pool.largest_free_block", Bytes, [PRODUCER, WORKLOAD],
        "The largest run of free bytes in the pool.");
    POOL_FRAGMENTATION = Gauge("vramscope.pool.fragmentation", Ratio, [PRODUCER, WORKLOAD],
        "The producer's overall fragmentation. From vramscope's own producers, the external one.");
    POOL_EXTERNAL_FRAGMENTATION = Gauge("vramscope.pool.external_fragmentation", Ratio, [PRODUCER, WORKLOAD],
        "1 minus the largest free block divided by the free bytes.");
    POOL_INTERNAL_FRAGMENTATION = Gauge("vramscope.pool.internal_fragmentation", Ratio, [PRODUCER, WORKLOAD],
        "1 minus the requested bytes divided by the held bytes.");
    POOL_FREE_BLOCKS = UpDown("vramscope.pool.free_blocks", None, [PRODUCER, WORKLOAD, &[MAX_SIZE]],
        "Free blocks of at most max_size bytes that fit no smaller class.");

    POOL_RESERVED = UpDown("vramscope.pool.reserved", Bytes, [PRODUCER, WORKLOAD], "What the allocator holds from the driver.");
    POOL_ACTIVE = UpDown("vramscope.pool.active", Bytes, [PRODUCER, WORKLOAD], "What live allocations hold.");
    POOL_PEAK = Gauge("vramscope.pool.peak", Bytes, [PRODUCER, WORKLOAD], "The most that live allocations have held.");
    POOL_STRANDED = UpDown("vramscope.pool.stranded", Bytes, [PRODUCER, WORKLOAD],
        "Free bytes in partly used segments, which the allocator cannot give back to the driver.");
    POOL_ALLOCATIONS = Counter("vramscope.pool.allocations", None, [PRODUCER, WORKLOAD], "Allocations made.");
    POOL_DEALLOCATIONS = Counter("vramscope.pool.deallocations", None, [PRODUCER, WORKLOAD], "Allocations freed.");
    POOL_ALLOCATED = Counter("vramscope.pool.allocated", Bytes, [PRODUCER, WORKLOAD], "Bytes allocated, freed since or not.");
    POOL_OOMS = Counter("vramscope.pool.ooms", None, [PRODUCER, WORKLOAD], "Allocations that failed for lack of memory.");
    POOL_RETRIES = Counter("vramscope.pool.retries", None, [PRODUCER, WORKLOAD],
        "Allocations that the allocator tried again after emptying its cache.");

    DEVICE_UTILIZATION = Gauge("vramscope.device.utilization", Ratio, [PRODUCER, WORKLOAD], "Compute utilisation of a pushed device.");
    DEVICE_MEMORY_USAGE = UpDown("vramscope.device.memory.usage", Bytes, [PRODUCER, WORKLOAD], "Used memory of a pushed device.");
    DEVICE_MEMORY_LIMIT = UpDown("vramscope.device.memory.limit", Bytes, [PRODUCER, WORKLOAD], "Total memory of a pushed device.");
    DEVICE_TEMPERATURE = Gauge("vramscope.device.temperature", Celsius, [PRODUCER, WORKLOAD], "Temperature of a pushed device.");
    DEVICE_POWER = Gauge("vramscope.device.power", Watts, [PRODUCER, WORKLOAD], "Power draw of a pushed device.");
    DEVICE_CLOCK = Gauge("vramscope.device.clock", Hertz, [PRODUCER, WORKLOAD], "Clock of a pushed device.");
}
