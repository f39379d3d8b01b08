//! Process lists. `nvml-wrapper` fails if a process starts between its two calls, and has no
//! fallback for old drivers.

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::*;

use super::version::DriverVersion;
use super::{NvmlResult, or_if_missing};

const INITIAL_CAPACITY: u32 = 32;
const MAX_ENTRIES: u32 = 16_384;

#[derive(Debug, Clone, Copy)]
pub enum ProcessKind {
    Compute,
    Graphics,
    Mps,
}

/// What the `_v3` functions of drivers 535.43 to 535.86 write, without a version of its own.
#[derive(Clone, Copy)]
#[repr(C)]
struct WideEntry {
    info: nvmlProcessInfo_t,
    protected_memory: u64,
}

pub fn running(device: &Device, kind: ProcessKind) -> NvmlResult<Vec<nvmlProcessInfo_t>> {
    let wide_versions = DriverVersion(535, 43)..DriverVersion(535, 98);
    let is_wide = DriverVersion::loaded().map(|version| wide_versions.contains(&version));
    macro_rules! list {
        ($function:ident, $entry:ty) => {
            fetch(zeroed!($entry), |count, entries| {
                call!(
                    device.nvml(),
                    $function(device.handle(), count, entries.cast())
                )
            })
        };
    }
    macro_rules! with_fallback {
        ($v3:ident, $v2:ident) => {{
            let newer = match is_wide {
                Some(false) => list!($v3, nvmlProcessInfo_t),
                Some(true) => list!($v3, WideEntry)
                    .map(|entries| entries.iter().map(|entry| entry.info).collect()),
                None => Err(NvmlError::FunctionNotFound),
            };
            or_if_missing(newer, || list!($v2, nvmlProcessInfo_t))
        }};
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
    match or_if_missing(samples, || utilization_info(device, since)) {
        Err(NvmlError::NotFound) => Ok(Vec::new()),
        samples => samples,
    }
}

/// Some Blackwell GPUs support only this call.
fn utilization_info(
    device: &Device,
    since: u64,
) -> NvmlResult<Vec<nvmlProcessUtilizationSample_t>> {
    let samples = fetch(
        zeroed!(nvmlProcessUtilizationInfo_v1_t),
        |count, entries| {
            let mut request = versioned!(nvmlProcessesUtilizationInfo_v1_t, 1);
            request.processSamplesCount = *count;
            request.lastSeenTimeStamp = since;
            request.procUtilArray = entries;
            let answer = call!(
                device.nvml(),
                nvmlDeviceGetProcessesUtilizationInfo(device.handle(), &mut request)
            );
            *count = request.processSamplesCount;
            answer
        },
    )?;
    let convert = |info: &nvmlProcessUtilizationInfo_v1_t| nvmlProcessUtilizationSample_t {
        pid: info.pid,
        timeStamp: info.timeStamp,
        smUtil: info.smUtil,
        memUtil: info.memUtil,
        encUtil: info.encUtil,
        decUtil: info.decUtil,
    };
    Ok(samples.iter().map(convert).collect())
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
