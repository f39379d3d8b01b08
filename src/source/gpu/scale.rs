//! Converts a driver's numbers to base units. An implausible number is dropped.

use std::ops::RangeInclusive;

pub(super) const PERCENT: Scale = scale(0.0..=100.0, 1.0, 100.0);

pub(super) struct Scale {
    /// In the driver's unit.
    plausible: RangeInclusive<f64>,
    multiplier: f64,
    /// Separate from the multiplier, because 97 / 100 prints as 0.97 and 97 * 0.01 does not.
    divisor: f64,
}

pub(super) const fn scale(plausible: RangeInclusive<f64>, multiplier: f64, divisor: f64) -> Scale {
    Scale {
        plausible,
        multiplier,
        divisor,
    }
}

impl Scale {
    pub fn convert(&self, value: f64) -> Option<f64> {
        let is_plausible = self.plausible.contains(&value);
        is_plausible.then(|| value * self.multiplier / self.divisor)
    }
}
