use std::fs;

use serde::Serialize;
use serde::de::DeserializeOwned;
use vramscope::*;

use crate::support::{fixture, fixture_text};

fn rewritten<T: Serialize + DeserializeOwned>(json: &str) -> String {
    if json.starts_with('[') {
        return serde_json::to_string(&serde_json::from_str::<Vec<T>>(json).unwrap()).unwrap();
    }
    serde_json::to_string(&serde_json::from_str::<T>(json).unwrap()).unwrap()
}

#[test]
fn every_record_fixture_is_written_back_byte_for_byte() {
    let files = ["records", "records/edge"].map(|folder| fs::read_dir(fixture(folder)).unwrap());
    let files: Vec<_> = files
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
        .collect();
    assert_eq!(files.len(), 22);
    for path in files {
        let json = fs::read_to_string(&path).unwrap();
        let again = match path.file_prefix().unwrap().to_str().unwrap() {
            "device" => rewritten::<DeviceSnapshot>(&json),
            "pressure" => rewritten::<MemoryPressureSnapshot>(&json),
            "fragmentation" => rewritten::<MemoryFragmentationSnapshot>(&json),
            _ => rewritten::<DebuggingReport>(&json),
        };
        assert_eq!(again, json.trim_end(), "{}", path.display());
    }
}

#[test]
fn a_required_float_may_be_null_but_not_missing() {
    let json = fixture_text("records/edge/pressure.nonfinite.json");
    let read = serde_json::from_str::<MemoryPressureSnapshot>;
    assert!(read(&json).unwrap().available_memory_ratio.is_nan());
    assert!(read(&json.replace(r#""available_memory_ratio":null,"#, "")).is_err());
}

#[test]
fn a_device_id_reads_from_its_own_text() {
    for (id, text) in [
        (DeviceId::cpu(), "CPU"),
        (DeviceId::nvidia(3), "NVIDIA:3"),
        (DeviceId::amd(3), "AMD:3"),
        (DeviceId::new(DeviceType::IntelGpu, 3), "Intel:3"),
        (DeviceId::new(DeviceType::AppleSilicon, 3), "Apple:3"),
    ] {
        assert_eq!(id.to_string(), text);
        assert_eq!(
            serde_json::from_value::<DeviceId>(text.to_lowercase().into()).unwrap(),
            id
        );
    }
    for bad in ["", "NVIDIA", "NVIDIA:-1", "TPU:0"] {
        assert!(bad.parse::<DeviceId>().is_err(), "{bad}");
    }
}

/// A device on which every sensor except the total memory returns this error.
struct FailingDevice(GpuError);

impl ComputeDevice for FailingDevice {
    fn device_id(&self) -> DeviceId {
        DeviceId::amd(1)
    }
    fn compute_utilization(&self) -> Result<f64, GpuError> {
        Err(self.0.clone())
    }
    fn memory_used_bytes(&self) -> Result<u64, GpuError> {
        Err(self.0.clone())
    }
    fn memory_total_bytes(&self) -> Result<u64, GpuError> {
        Ok(1 << 30)
    }
    fn compute_temperature_c(&self) -> Result<f64, GpuError> {
        Err(self.0.clone())
    }
    fn compute_power_watts(&self) -> Result<f64, GpuError> {
        Err(self.0.clone())
    }
    fn compute_clock_mhz(&self) -> Result<u32, GpuError> {
        Err(self.0.clone())
    }
}

#[test]
fn capture_turns_unsupported_sensors_into_unknown_values() {
    let snapshot =
        DeviceSnapshot::capture(&FailingDevice(GpuError::NotSupported("none".into()))).unwrap();
    assert!(snapshot.compute_utilization.is_nan());
    assert_eq!(snapshot.temperature_c, 0.0);
    assert_eq!(snapshot.power_watts, 0.0);
    assert_eq!(snapshot.clock_mhz, 0);
    assert_eq!(
        (snapshot.memory_used_bytes, snapshot.memory_total_bytes),
        (0, 0),
        "a known total with 0 used would look like an empty device"
    );
    assert_eq!(snapshot.memory_usage_percent(), 0.0);
    let quarter = DeviceSnapshot {
        memory_used_bytes: 1,
        memory_total_bytes: 4,
        ..snapshot
    };
    assert_eq!(quarter.memory_usage_percent(), 25.0);
}

#[test]
fn capture_names_a_sensor_that_fails() {
    let error = DeviceSnapshot::capture(&FailingDevice(GpuError::Driver("GPU is lost".into())))
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot read compute_utilization: GPU is lost"
    );
}
