//! An NVIDIA GPU for applications that take their own snapshots.

use std::path::Path;

use nvml_wrapper::enum_wrappers::device::Clock;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::ffi::{self, NvmlResult};
use super::protocol::DriverError;
use super::read::plausible::{self, CELSIUS, MEGAHERTZ, MILLIWATTS};
use crate::client::records::device::{ComputeDevice, DeviceId, DeviceType, GpuError};
use crate::model::gpu::Memory;
use crate::source::gpu::scale::{PERCENT, Scale};

/// An NVIDIA GPU, read through NVML in the calling process. Unlike the agent's, its calls can
/// hang if the GPU does.
///
/// ```no_run
/// use vramscope::{DeviceSnapshot, NvmlDevice};
///
/// let snapshot = DeviceSnapshot::capture(&NvmlDevice::open(0)?)?;
/// println!("{:.0}% of its memory is in use", snapshot.memory_usage_percent());
/// # Ok::<(), vramscope::GpuError>(())
/// ```
#[derive(Debug)]
pub struct NvmlDevice {
    nvml: Nvml,
    index: u32,
}

impl NvmlDevice {
    /// Opens the GPU with this index in the driver's order, which need not be CUDA's.
    ///
    /// # Errors
    ///
    /// [`GpuError::DeviceInit`] if there is no driver, or no such GPU.
    pub fn open(index: u32) -> Result<Self, GpuError> {
        Self::open_with_library(index, "libnvidia-ml.so.1")
    }

    /// As [`open`](Self::open), with the NVML library at this path.
    ///
    /// # Errors
    ///
    /// [`GpuError::DeviceInit`] if the library does not start, or has no such GPU.
    pub fn open_with_library(index: u32, library: impl AsRef<Path>) -> Result<Self, GpuError> {
        let library = library.as_ref();
        let _loaded = ffi::load(library).map_err(GpuError::DeviceInit)?;
        let failed = |error| GpuError::DeviceInit(DriverError::from(error).to_string());
        let nvml = Nvml::builder()
            .lib_path(library.as_os_str())
            .init()
            .map_err(failed)?;
        nvml.device_by_index(index).map_err(|error| match error {
            NvmlError::InvalidArg => {
                GpuError::DeviceInit(format!("there is no NVIDIA GPU {index}"))
            }
            other => failed(other),
        })?;
        Ok(Self { nvml, index })
    }

    fn query<T>(&self, call: impl FnOnce(&Device) -> NvmlResult<T>) -> Result<T, GpuError> {
        let answer = self
            .nvml
            .device_by_index(self.index)
            .and_then(|device| call(&device));
        answer.map_err(|error| match ffi::is_unsupported(&error) {
            true => GpuError::NotSupported(error.to_string()),
            false => GpuError::Driver(error.to_string()),
        })
    }

    /// The call's result in NVML's own unit, or an error if it is implausible.
    fn plausible(
        &self,
        scale: &Scale,
        call: impl FnOnce(&Device) -> NvmlResult<u32>,
    ) -> Result<u32, GpuError> {
        let value = self.query(call)?;
        scale
            .convert(value.into())
            .map(|_| value)
            .ok_or_else(|| implausible(value))
    }

    fn memory(&self) -> Result<Memory, GpuError> {
        let memory = self.query(ffi::memory)?;
        plausible::memory(memory)
            .ok_or_else(|| implausible(format_args!("{} of {} bytes", memory.used, memory.total)))
    }
}

fn implausible(value: impl std::fmt::Display) -> GpuError {
    GpuError::Driver(format!("the driver reports {value}, which cannot be true"))
}

impl ComputeDevice for NvmlDevice {
    fn device_id(&self) -> DeviceId {
        DeviceId::new(DeviceType::NvidiaGpu, self.index)
    }

    fn compute_utilization(&self) -> Result<f64, GpuError> {
        self.plausible(&PERCENT, |device| Ok(device.utilization_rates()?.gpu))
            .map(f64::from)
    }

    fn memory_used_bytes(&self) -> Result<u64, GpuError> {
        Ok(self.memory()?.used)
    }

    fn memory_total_bytes(&self) -> Result<u64, GpuError> {
        Ok(self.memory()?.total)
    }

    fn compute_temperature_c(&self) -> Result<f64, GpuError> {
        self.plausible(&CELSIUS, ffi::temperature).map(f64::from)
    }

    fn compute_power_watts(&self) -> Result<f64, GpuError> {
        let milliwatts = self.plausible(&MILLIWATTS, |device| device.power_usage())?;
        Ok(f64::from(milliwatts) / 1e3)
    }

    fn compute_clock_mhz(&self) -> Result<u32, GpuError> {
        self.plausible(&MEGAHERTZ, |device| device.clock_info(Clock::SM))
    }
}
