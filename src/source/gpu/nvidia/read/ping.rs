//! Finds out whether a GPU answers at all.

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::field_id::NVML_FI_DEV_ECC_DBE_VOL_TOTAL;

use super::calls::Calls;
use crate::model::gpu::ReadingKind;
use crate::source::gpu::nvidia::ffi::{self, NvmlResult};

pub type Ping = fn(&Device) -> NvmlResult<()>;

/// Cheap calls, each with the reading that makes it too.
pub const PINGS: [(ReadingKind, Ping); 5] = [
    (ReadingKind::PerformanceState, |device| {
        ffi::performance_state(device).map(drop)
    }),
    (ReadingKind::Temperature, |device| {
        ffi::temperature(device).map(drop)
    }),
    (ReadingKind::Power, |device| device.power_usage().map(drop)),
    (ReadingKind::Utilization, |device| {
        device.utilization_rates().map(drop)
    }),
    (ReadingKind::Memory, |device| ffi::memory(device).map(drop)),
];

/// Makes the calls until one gives a value. It is an error if none does and any has failed.
pub fn ping(device: &Device, calls: &Calls, pings: &[Ping]) -> NvmlResult<()> {
    let mut failure = Ok(());
    for ping in pings {
        match calls.observe(|| ping(device)) {
            Err(error) if ffi::is_unsupported(&error) => {}
            answer @ (Ok(()) | Err(NvmlError::GpuLost)) => return answer,
            answer => failure = failure.and(answer),
        }
    }
    // A GPU that needs a reset may give nothing but the count that says why.
    let needs_reset = matches!(failure, Err(NvmlError::ResetRequired));
    let read_ecc = || {
        let field = [(NVML_FI_DEV_ECC_DBE_VOL_TOTAL, 0)];
        ffi::fields::read(device, field.into_iter())?.try_for_each(|it| it.map(drop))
    };
    match needs_reset && calls.observe(read_ecc).is_ok() {
        true => Ok(()),
        false => failure,
    }
}
