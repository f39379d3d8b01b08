//! Process lists. `nvml-wrapper` fails if a process starts between its two calls, and has no
//! fallback for old drivers.

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::*;

use super::{NvmlResult, or_if_missing};

const INITIAL_CAPACITY: u32 = 32;
const MAX_ENTRIES: u32 = 16_384;

#[derive(Debug, Clone, Copy)]
pub enum ProcessKind {
    Compute,
    Graphics,
    Mps,
}

pub fn running(device: &Device, kind: ProcessKind) -> NvmlResult<Vec<nvmlProcessInfo_t>> {
    macro_rules! with_fallback {
        ($v3:ident, $v2:ident) => {
            fetch(zeroed!(nvmlProcessInfo_t), |count, entries| {
                let answer = call!(device.nvml(), $v3(device.handle(), count, entries));
                or_if_missing(answer, || {
                    call!(device.nvml(), $v2(device.handle(), count, entries))
                })
            })
        };
    }
    match kind {
        ProcessKind::Compute => with_fallback!(
            nvmlDeviceGetComputeRunningProcesses_v3,
            nvmlDeviceGetComputeRunningProcesses_v2
        ),
        ProcessKind::Graphics => with_fallback!(
            nvmlDeviceGetGraphicsRunningProcesses_v3,
            nvmlDeviceGetGraphicsRunningProcesses_v2
        ),
        ProcessKind::Mps => with_fallback!(
            nvmlDeviceGetMPSComputeRunningProcesses_v3,
            nvmlDeviceGetMPSComputeRunningProcesses_v2
        ),
    }
}

/// The samples since a time, in microseconds since the Unix epoch.
pub fn utilization(device: &Device, since: u64) -> NvmlResult<Vec<nvmlProcessUtilizationSample_t>> {
    let samples = fetch(zeroed!(nvmlProcessUtilizationSample_t), |count, entries| {
        call!(
            device.nvml(),
            nvmlDeviceGetProcessUtilization(device.handle(), entries, count, since)
        )
    });
    match samples {
        Err(NvmlError::NotFound) => Ok(Vec::new()),
        samples => samples,
    }
}

/// Repeats a call with a larger buffer until the result fits.
fn fetch<T: Copy>(
    blank: T,
    call: impl Fn(&mut u32, *mut T) -> NvmlResult<()>,
) -> NvmlResult<Vec<T>> {
    let mut capacity = INITIAL_CAPACITY;
    loop {
        let mut entries = vec![blank; capacity as usize];
        let mut count = capacity;
        match call(&mut count, entries.as_mut_ptr()) {
            Err(NvmlError::InsufficientSize(_)) if capacity < MAX_ENTRIES => {
                capacity = count.max(capacity).saturating_mul(2).min(MAX_ENTRIES);
            }
            answer => {
                entries.truncate(count as usize);
                return answer.map(|()| entries);
            }
        }
    }
}
