//! The records that are held until they expire, and what is impossible in each.

use std::fmt::Display;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::client::records::device::DeviceSnapshot;
use crate::client::records::memory::{MemoryFragmentationSnapshot, MemoryPressureSnapshot};
use crate::client::records::pool::PoolStats;
use crate::ingest::refusal::Refusal;
use crate::model::pushed::{Fragmentation, Pushed, PushedDevice};

pub(crate) trait Snapshot: DeserializeOwned {
    /// The form in which the record is stored.
    type Held: From<Self>;

    fn check(&self) -> Result<(), Refusal>;
    /// The `device` label.
    fn device(&self) -> String;
    /// The producer's timestamp.
    fn timestamp_of(held: &Self::Held) -> impl Ord;
    fn slot(device: &mut PushedDevice) -> &mut Option<Arc<Pushed<Self::Held>>>;
    /// The record, if it has a pool's counters.
    fn as_pool(_held: &Self::Held) -> Option<&PoolStats> {
        None
    }
}

impl Snapshot for DeviceSnapshot {
    type Held = Self;

    fn check(&self) -> Result<(), Refusal> {
        between("compute_utilization", self.compute_utilization, 0.0, 100.0)?;
        between("temperature_c", self.temperature_c, -273.15, 1000.0)?;
        not_negative("power_watts", self.power_watts)?;
        let total = Some(self.memory_total_bytes).filter(|&total| total > 0);
        at_most(
            ("memory_used_bytes", Some(self.memory_used_bytes)),
            ("memory_total_bytes", total),
        )
    }

    fn device(&self) -> String {
        self.device_id.to_string()
    }

    fn timestamp_of(held: &Self) -> impl Ord {
        held.timestamp_ms
    }

    fn slot(device: &mut PushedDevice) -> &mut Option<Arc<Pushed<Self>>> {
        &mut device.snapshot
    }
}

impl Snapshot for MemoryPressureSnapshot {
    type Held = Self;

    fn check(&self) -> Result<(), Refusal> {
        ratio("available_memory_ratio", Some(self.available_memory_ratio))?;
        not_negative("allocation_rate", self.allocation_rate)?;
        not_negative("deallocation_rate", self.deallocation_rate)
    }

    fn device(&self) -> String {
        self.device_id.to_string()
    }

    fn timestamp_of(held: &Self) -> impl Ord {
        held.timestamp
    }

    fn slot(device: &mut PushedDevice) -> &mut Option<Arc<Pushed<Self>>> {
        &mut device.pressure
    }
}

impl Snapshot for MemoryFragmentationSnapshot {
    type Held = Fragmentation;

    fn check(&self) -> Result<(), Refusal> {
        let free = ("free_memory", Some(self.free_memory));
        at_most(free, ("total_memory", Some(self.total_memory)))?;
        at_most(("largest_free_block", self.largest_free_block), free)?;
        let listed = (self.free_block_distribution.as_ref())
            .map(|sizes| sizes.iter().copied().fold(0, usize::saturating_add));
        at_most(("the sum of free_block_distribution", listed), free)?;
        ratio("fragmentation_ratio", self.fragmentation_ratio)?;
        ratio("external_fragmentation", self.external_fragmentation)?;
        ratio("internal_fragmentation", self.internal_fragmentation)
    }

    fn device(&self) -> String {
        self.device_id.to_string()
    }

    fn timestamp_of(held: &Fragmentation) -> impl Ord {
        held.snapshot.timestamp
    }

    fn slot(device: &mut PushedDevice) -> &mut Option<Arc<Pushed<Fragmentation>>> {
        &mut device.fragmentation
    }
}

impl Snapshot for PoolStats {
    type Held = Self;

    fn check(&self) -> Result<(), Refusal> {
        // Every figure is optional, so another route's record would pass and show nothing.
        let (timestamp, device_id) = (self.timestamp, self.device_id);
        if *self
            == (Self {
                timestamp,
                device_id,
                ..Self::default()
            })
        {
            return Err(Refusal::impossible(
                "every figure",
                "missing",
                "a pool needs one, such as active_bytes",
            ));
        }
        let reserved = ("reserved_bytes", self.reserved_bytes);
        at_most(("active_bytes", self.active_bytes), reserved)?;
        at_most(("stranded_bytes", self.stranded_bytes), reserved)
    }

    fn device(&self) -> String {
        self.device_id.to_string()
    }

    fn timestamp_of(held: &Self) -> impl Ord {
        held.timestamp
    }

    fn slot(device: &mut PushedDevice) -> &mut Option<Arc<Pushed<Self>>> {
        &mut device.pool
    }

    fn as_pool(held: &Self) -> Option<&PoolStats> {
        Some(held)
    }
}

// NaN passes every check below: it is unknown, not impossible.

fn between(field: &str, value: f64, least: f64, most: f64) -> Result<(), Refusal> {
    if value < least || value > most {
        return Err(Refusal::impossible(
            field,
            value,
            format!("must be between {least} and {most}"),
        ));
    }
    Ok(())
}

fn ratio(field: &str, value: Option<f64>) -> Result<(), Refusal> {
    value.map_or(Ok(()), |value| between(field, value, 0.0, 1.0))
}

fn not_negative(field: &str, value: f64) -> Result<(), Refusal> {
    if value < 0.0 {
        return Err(Refusal::impossible(field, value, "cannot be negative"));
    }
    Ok(())
}

fn at_most<T: Ord + Display>(
    part: (&str, Option<T>),
    whole: (&str, Option<T>),
) -> Result<(), Refusal> {
    match (part, whole) {
        ((field, Some(value)), (bound, Some(most))) if value > most => Err(Refusal::impossible(
            field,
            value,
            format!("cannot exceed {bound}, which is {most}"),
        )),
        _ => Ok(()),
    }
}
