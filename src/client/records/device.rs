//! One reading of a compute device.

use std::fmt;
use std::str::FromStr;

use serde::de::{self, value::MapAccessDeserializer};
use serde::{Deserialize, Deserializer, Serialize};

use super::numbers::null_as_nan;

/// The kind of a compute device.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DeviceType {
    /// The host's processors.
    Cpu,
    /// An NVIDIA GPU.
    NvidiaGpu,
    /// An AMD GPU.
    AmdGpu,
    /// An Intel GPU.
    IntelGpu,
    /// An Apple system on a chip.
    AppleSilicon,
}

impl DeviceType {
    const ALL: [Self; 5] = [
        Self::Cpu,
        Self::NvidiaGpu,
        Self::AmdGpu,
        Self::IntelGpu,
        Self::AppleSilicon,
    ];

    fn id_prefix(self) -> &'static str {
        match self {
            Self::Cpu => "CPU",
            Self::NvidiaGpu => "NVIDIA",
            Self::AmdGpu => "AMD",
            Self::IntelGpu => "Intel",
            Self::AppleSilicon => "Apple",
        }
    }
}

impl fmt::Display for DeviceType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("CPU"),
            Self::AppleSilicon => f.write_str("Apple Silicon"),
            gpu => write!(f, "{} GPU", gpu.id_prefix()),
        }
    }
}

/// A device in its producer's own numbering. Displays as `NVIDIA:0`, and deserialises from that
/// text as well as from its fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub struct DeviceId {
    /// The kind of device.
    pub device_type: DeviceType,
    /// The index among devices of this kind.
    pub index: u32,
}

impl DeviceId {
    /// Device `index` of a kind.
    pub const fn new(device_type: DeviceType, index: u32) -> Self {
        Self { device_type, index }
    }

    /// The host's processors.
    pub const fn cpu() -> Self {
        Self::new(DeviceType::Cpu, 0)
    }

    /// NVIDIA GPU `index`.
    pub const fn nvidia(index: u32) -> Self {
        Self::new(DeviceType::NvidiaGpu, index)
    }

    /// AMD GPU `index`.
    pub const fn amd(index: u32) -> Self {
        Self::new(DeviceType::AmdGpu, index)
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.device_type {
            DeviceType::Cpu => f.write_str("CPU"),
            other => write!(f, "{}:{}", other.id_prefix(), self.index),
        }
    }
}

/// The text is not a [`DeviceId`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a device id: expected CPU, or NVIDIA, AMD, Intel or Apple with an index, as in NVIDIA:0"
)]
pub struct ParseDeviceIdError(String);

impl FromStr for DeviceId {
    type Err = ParseDeviceIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let invalid = || ParseDeviceIdError(text.chars().take(64).collect());
        if text.trim().eq_ignore_ascii_case("CPU") {
            return Ok(Self::cpu());
        }
        let (prefix, index) = text.split_once(':').ok_or_else(invalid)?;
        let device_type = DeviceType::ALL
            .into_iter()
            .find(|kind| kind.id_prefix().eq_ignore_ascii_case(prefix.trim()))
            .ok_or_else(invalid)?;
        let index = index.trim().parse().map_err(|_| invalid())?;
        Ok(Self::new(device_type, index))
    }
}

impl<'de> Deserialize<'de> for DeviceId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Fields {
            device_type: DeviceType,
            index: u32,
        }

        struct TextOrFields;

        impl<'de> de::Visitor<'de> for TextOrFields {
            type Value = DeviceId;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(r#""NVIDIA:0" or {"device_type":"NvidiaGpu","index":0}"#)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<DeviceId, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<DeviceId, A::Error> {
                let fields = Fields::deserialize(MapAccessDeserializer::new(map))?;
                Ok(DeviceId::new(fields.device_type, fields.index))
            }
        }

        deserializer.deserialize_any(TextOrFields)
    }
}

/// Why a device could not be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GpuError {
    /// The device has no such sensor.
    #[error("not supported: {0}")]
    NotSupported(String),
    /// The driver could not be loaded, or the device could not be opened.
    #[error("cannot open the device: {0}")]
    DeviceInit(String),
    /// The driver refused a call, or returned an impossible value.
    #[error("{0}")]
    Driver(String),
    /// [`DeviceSnapshot::capture`] could not read a sensor that the device has.
    #[error("cannot read {sensor}: {cause}")]
    Sensor {
        /// The [`DeviceSnapshot`] field that the sensor fills.
        sensor: &'static str,
        /// The device's error.
        cause: Box<GpuError>,
    },
}

/// The sensors that [`DeviceSnapshot::capture`] reads. Return [`GpuError::NotSupported`] for a
/// sensor that the device lacks.
pub trait ComputeDevice {
    /// Which device this is.
    fn device_id(&self) -> DeviceId;
    /// Percent, 0 to 100.
    fn compute_utilization(&self) -> Result<f64, GpuError>;
    /// Bytes in use.
    fn memory_used_bytes(&self) -> Result<u64, GpuError>;
    /// Total bytes.
    fn memory_total_bytes(&self) -> Result<u64, GpuError>;
    /// Degrees Celsius.
    fn compute_temperature_c(&self) -> Result<f64, GpuError>;
    /// Watts.
    fn compute_power_watts(&self) -> Result<f64, GpuError>;
    /// Megahertz.
    fn compute_clock_mhz(&self) -> Result<u32, GpuError>;
}

/// A device at one moment. NaN (`null` in JSON) is unknown, and so is 0 for the temperature,
/// power, clock and total memory.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DeviceSnapshot {
    /// Which device this is.
    pub device_id: DeviceId,
    /// Milliseconds since the Unix epoch.
    pub timestamp_ms: u64,
    /// Percent, 0 to 100.
    #[serde(deserialize_with = "null_as_nan")]
    pub compute_utilization: f64,
    /// Bytes in use. If the total is unknown, 0 means unknown here too.
    pub memory_used_bytes: u64,
    /// Total bytes.
    pub memory_total_bytes: u64,
    /// Degrees Celsius.
    #[serde(deserialize_with = "null_as_nan")]
    pub temperature_c: f64,
    /// Watts.
    #[serde(deserialize_with = "null_as_nan")]
    pub power_watts: f64,
    /// Megahertz.
    pub clock_mhz: u32,
}

impl DeviceSnapshot {
    /// Reads every sensor of `device`. One that the device lacks becomes its field's unknown value.
    ///
    /// # Errors
    ///
    /// [`GpuError::Sensor`] names the first sensor that failed in any other way.
    pub fn capture<D: ComputeDevice + ?Sized>(device: &D) -> Result<Self, GpuError> {
        let utilization = supported("compute_utilization", device.compute_utilization())?;
        let used = supported("memory_used_bytes", device.memory_used_bytes())?;
        let total = supported("memory_total_bytes", device.memory_total_bytes())?;
        // With a known total, 0 used bytes would look like an empty device.
        let (memory_used_bytes, memory_total_bytes) = match used {
            Some(used) => (used, total.unwrap_or(0)),
            None => (0, 0),
        };
        Ok(Self {
            device_id: device.device_id(),
            timestamp_ms: u64::try_from(chrono::Utc::now().timestamp_millis()).unwrap_or(0),
            compute_utilization: utilization.unwrap_or(f64::NAN),
            memory_used_bytes,
            memory_total_bytes,
            temperature_c: supported("temperature_c", device.compute_temperature_c())?
                .unwrap_or(0.0),
            power_watts: supported("power_watts", device.compute_power_watts())?.unwrap_or(0.0),
            clock_mhz: supported("clock_mhz", device.compute_clock_mhz())?.unwrap_or(0),
        })
    }

    /// Used memory as a percentage of the total, or 0 if the total is unknown (0).
    pub fn memory_usage_percent(&self) -> f64 {
        if self.memory_total_bytes == 0 {
            return 0.0;
        }
        self.memory_used_bytes as f64 / self.memory_total_bytes as f64 * 100.0
    }
}

fn supported<T>(sensor: &'static str, reading: Result<T, GpuError>) -> Result<Option<T>, GpuError> {
    match reading {
        Ok(value) => Ok(Some(value)),
        Err(GpuError::NotSupported(_)) => Ok(None),
        Err(cause) => Err(GpuError::Sensor {
            sensor,
            cause: Box::new(cause),
        }),
    }
}
