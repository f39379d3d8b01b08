//! Pressure of the memory that the agent reads itself.

use crate::client::records::memory::{MemoryPressureLevel, shortfall};
use crate::metrics::catalog::labels::{DEVICE, SOURCE};
use crate::metrics::catalog::pushed::{PRESSURE_AVAILABLE, PRESSURE_LEVEL};
use crate::metrics::frame::{Frame, Labels};

pub(super) fn labels(source: &'static str, device: impl ToString) -> Labels {
    Labels::of(SOURCE, source).with(DEVICE, device.to_string())
}

pub(super) fn collect(frame: &mut Frame, labels: &Labels, used: u64, total: u64) {
    if let Some(available) = shortfall(used, total) {
        let level = MemoryPressureLevel::of(used, total);
        frame.add(&PRESSURE_LEVEL, labels, level as u8);
        frame.add(&PRESSURE_AVAILABLE, labels, available);
    }
}
