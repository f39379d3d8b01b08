//! Pressure, pools and devices as producers report them.

use crate::client::records::device::DeviceSnapshot;
use crate::client::records::memory::MemoryPressureSnapshot;
use crate::client::records::pool::PoolStats;
use crate::metrics::catalog::labels::{DEVICE, HW_ID, SOURCE};
use crate::metrics::catalog::pushed::*;
use crate::metrics::frame::{Frame, Labels};
use crate::model::gpu::GpuId;
use crate::model::pushed::{BLOCK_CLASS_BOUNDS, Fragmentation, Producer};

pub(super) fn collect(frame: &mut Frame, producers: &[Producer]) {
    for producer in producers {
        let source =
            Labels::of(SOURCE, producer.source.clone()).with_all(producer.owner.attributes());
        for (name, device) in &producer.devices {
            let labels = source.with(DEVICE, name.clone());
            let on_gpu = |gpu: &Option<GpuId>| labels.with_known(HW_ID, gpu.as_ref());
            if let Some(pushed) = &device.snapshot {
                collect_snapshot(frame, &on_gpu(&pushed.gpu), &pushed.record);
            }
            if let Some(pushed) = &device.pressure {
                collect_pressure(frame, &on_gpu(&pushed.gpu), &pushed.record);
            }
            if let Some(pushed) = &device.fragmentation {
                collect_fragmentation(frame, &on_gpu(&pushed.gpu), &pushed.record);
            }
            if let Some(pushed) = &device.pool {
                collect_pool(frame, &on_gpu(&pushed.gpu), &pushed.record);
            }
        }
        // Swap is the host's, whichever device's record carried it.
        let swap_delta = (producer.devices.iter())
            .filter_map(|(_, device)| device.pressure.as_deref())
            .max_by_key(|pressure| (pressure.record.timestamp, pressure.arrived))
            .and_then(|newest| newest.record.swap_activity);
        frame.add(&SWAP_DELTA, &source.with(DEVICE, "host"), swap_delta);
    }
}

fn collect_snapshot(frame: &mut Frame, labels: &Labels, device: &DeviceSnapshot) {
    let nonzero = |value: f64| (value != 0.0).then_some(value);
    let memory_is_known = device.memory_total_bytes > 0 || device.memory_used_bytes > 0;
    let utilization = device.compute_utilization / 100.0;
    let used = memory_is_known.then_some(device.memory_used_bytes);
    let total = nonzero(device.memory_total_bytes as f64);
    let hertz = nonzero(f64::from(device.clock_mhz) * 1e6);
    frame.add(&DEVICE_UTILIZATION, labels, utilization);
    frame.add(&DEVICE_MEMORY_USAGE, labels, used);
    frame.add(&DEVICE_MEMORY_LIMIT, labels, total);
    frame.add(&DEVICE_TEMPERATURE, labels, nonzero(device.temperature_c));
    frame.add(&DEVICE_POWER, labels, nonzero(device.power_watts));
    frame.add(&DEVICE_CLOCK, labels, hertz);
}

fn collect_pressure(frame: &mut Frame, labels: &Labels, pressure: &MemoryPressureSnapshot) {
    frame.add(&PRESSURE_LEVEL, labels, pressure.pressure_level as u8);
    frame.add(&PRESSURE_AVAILABLE, labels, pressure.available_memory_ratio);
    frame.add(&ALLOCATION_RATE, labels, pressure.allocation_rate);
    frame.add(&DEALLOCATION_RATE, labels, pressure.deallocation_rate);
    frame.add(&GC_PRESSURE, labels, pressure.gc_pressure);
}

fn collect_fragmentation(frame: &mut Frame, labels: &Labels, fragmentation: &Fragmentation) {
    let pool = &fragmentation.snapshot;
    frame.add(&POOL_CAPACITY, labels, pool.total_memory);
    frame.add(&POOL_FREE, labels, pool.free_memory);
    frame.add(&POOL_LARGEST_FREE_BLOCK, labels, pool.largest_free_block);
    for (metric, ratio) in [
        (&POOL_FRAGMENTATION, pool.fragmentation_ratio),
        (&POOL_EXTERNAL_FRAGMENTATION, pool.external_fragmentation),
        (&POOL_INTERNAL_FRAGMENTATION, pool.internal_fragmentation),
    ] {
        frame.add(metric, labels, ratio);
    }
    if let Some(counts) = fragmentation.free_blocks {
        let bounds = BLOCK_CLASS_BOUNDS.iter().map(usize::to_string);
        let classes = bounds.chain(["+Inf".to_owned()]).zip(counts);
        frame.add_each(&POOL_FREE_BLOCKS, labels, MAX_SIZE, classes);
    }
}

fn collect_pool(frame: &mut Frame, labels: &Labels, pool: &PoolStats) {
    for (metric, value) in [
        (&POOL_RESERVED, pool.reserved_bytes),
        (&POOL_ACTIVE, pool.active_bytes),
        (&POOL_PEAK, pool.peak_bytes),
        (&POOL_STRANDED, pool.stranded_bytes),
        (&POOL_ALLOCATIONS, pool.allocations_total),
        (&POOL_DEALLOCATIONS, pool.deallocations_total),
        (&POOL_ALLOCATED, pool.allocated_bytes_total),
        (&POOL_OOMS, pool.ooms_total),
        (&POOL_RETRIES, pool.retries_total),
    ] {
        frame.add(metric, labels, value);
    }
}
