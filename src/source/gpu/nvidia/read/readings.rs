//! The cheap calls, made at every sample.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::Clock;
use nvml_wrapper_sys::bindings::field_id::NVML_FI_DEV_MEMORY_TEMP;

use super::calls::{Calls, ReadingName};
use super::plausible::{self, CELSIUS, MEGAHERTZ, MILLIJOULES, MILLIWATTS};
use crate::model::gpu::{ClockEvents, Clocks, Memory, Readings, Utilization};
use crate::source::gpu::nvidia::ffi::{self, NvmlResult};
use crate::source::gpu::scale::PERCENT;

pub fn read(device: &Device, calls: &mut Calls) -> Readings {
    let memory = memory(device, calls);
    let rates = calls.query("utilisation", || device.utilization_rates());
    let mut ratio = |percent: u32| calls.check("utilisation", PERCENT.convert(percent.into()));
    let general = rates.as_ref().and_then(|rates| ratio(rates.gpu));
    let memory_busy = rates.and_then(|rates| ratio(rates.memory));
    let [memory_temperature] = calls.measures(
        device,
        &CELSIUS,
        [("memory temperature", NVML_FI_DEV_MEMORY_TEMP)],
    );
    let clock_names = ["SM clock", "memory clock", "graphics clock", "video clock"];
    Readings {
        memory,
        utilization: Utilization {
            general,
            encoder: calls.measure("encoder", &PERCENT, || {
                Ok(device.encoder_utilization()?.utilization)
            }),
            decoder: calls.measure("decoder", &PERCENT, || {
                Ok(device.decoder_utilization()?.utilization)
            }),
        },
        memory_busy,
        temperature: calls.measure("temperature", &CELSIUS, || ffi::temperature(device)),
        memory_temperature,
        power: calls.measure("power", &MILLIWATTS, || device.power_usage()),
        energy: calls.measure("energy", &MILLIJOULES, || {
            Ok(device.total_energy_consumption()? as f64)
        }),
        clocks: clocks(calls, clock_names, |clock| device.clock_info(clock)),
        clock_events: calls.query("clock events", || {
            ffi::clock_events(device).map(ClockEvents)
        }),
        performance_state: calls.within("performance state", 0..=15, || {
            ffi::performance_state(device)
        }),
    }
}

fn memory(device: &Device, calls: &mut Calls) -> Option<Memory> {
    let memory = calls.query("memory", || ffi::memory(device))?;
    if memory.reserved.is_none() {
        calls.mark_unsupported("memory with its reserved part");
    }
    calls.check("memory", plausible::memory(memory))
}

pub(super) fn clocks(
    calls: &mut Calls,
    [sm, memory, graphics, video]: [ReadingName; 4],
    call: impl Fn(Clock) -> NvmlResult<u32>,
) -> Clocks {
    let mut read = |name, clock| calls.measure(name, &MEGAHERTZ, || call(clock));
    Clocks {
        sm: read(sm, Clock::SM),
        memory: read(memory, Clock::Memory),
        graphics: read(graphics, Clock::Graphics),
        video: read(video, Clock::Video),
    }
}
