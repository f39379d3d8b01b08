//! A GPU's last hour, as the paths of two small area charts.

use std::time::Duration;

use chrono::{DateTime, Utc};

use crate::model::gpu::Gpu;
use crate::model::history::{GpuHistory, HistorySample};
use crate::model::text;

pub(crate) const SPAN: Duration = Duration::from_secs(3600);
/// About a pixel and a half of a card.
pub(crate) const STEP: Duration = Duration::from_secs(20);
/// A unit is a second.
pub(super) const WIDTH: i64 = SPAN.as_secs() as i64;
/// Zero is drawn at `ZERO`, above the bottom, so that it does not look like a gap.
pub(super) const HEIGHT: i64 = 52;
const ZERO: i64 = 50;
/// A sample may be this late before it counts as missing.
const LATENESS: Duration = Duration::from_secs(3);

pub(super) struct Chart {
    pub title: &'static str,
    /// The value at the upper edge.
    pub top: String,
    pub note: String,
    pub path: String,
}

pub(super) struct TimeAxis {
    pub now: DateTime<Utc>,
    /// The agent's sampling interval.
    pub interval: Duration,
}

impl TimeAxis {
    /// A quantity that was not known at any time has no chart.
    pub fn charts(&self, gpu: &Gpu, histories: &[GpuHistory]) -> Vec<Chart> {
        let history = histories.iter().find(|it| it.id == gpu.identity.uuid);
        let samples = history.map_or(&[][..], |history| &history.samples);
        let charts = [self.memory(gpu, samples), self.utilization(samples)];
        charts.into_iter().flatten().collect()
    }

    fn memory(&self, gpu: &Gpu, samples: &[HistorySample]) -> Option<Chart> {
        let peak = samples.iter().filter_map(|it| it.memory_used).max()?;
        // A GPU that has stopped answering gives no size.
        let total = gpu.memory().map(|memory| memory.total);
        let top = total.unwrap_or(peak);
        let ratio = |sample: &HistorySample| Some(sample.memory_used? as f64 / top.max(1) as f64);
        Some(Chart {
            title: "Memory",
            top: total.map_or_else(|| "its peak".into(), text::bytes),
            note: format!("peak {}", text::bytes(peak)),
            path: self.path(samples, ratio),
        })
    }

    fn utilization(&self, samples: &[HistorySample]) -> Option<Chart> {
        let known: Vec<f64> = samples.iter().filter_map(|it| it.utilization).collect();
        let mean = known.iter().sum::<f64>() / known.len() as f64;
        (!known.is_empty()).then(|| Chart {
            title: "Busy",
            top: "100%".into(),
            note: format!("mean {:.0}%", mean * 100.0),
            path: self.path(samples, |sample| sample.utilization),
        })
    }

    /// One closed shape for each run of steps without a gap. A step has the time of its last sample.
    fn path(
        &self,
        samples: &[HistorySample],
        ratio: impl Fn(&HistorySample) -> Option<f64>,
    ) -> String {
        let points = samples.iter().map(|sample| {
            let x = WIDTH - (self.now - sample.time).num_seconds();
            let y = ratio(sample).map(|it| ZERO - (it.min(1.0) * ZERO as f64).round() as i64);
            (x.clamp(0, WIDTH), y)
        });
        let points: Vec<_> = points.collect();
        let reach = (STEP + self.interval + LATENESS).as_secs() as i64;
        let runs = points.chunk_by(|&(left, before), &(right, after)| {
            before.is_some() && after.is_some() && right - left <= reach
        });
        let (mut path, mut x) = (String::new(), 0);
        for run in runs {
            x = x.max(run[0].0 - STEP.as_secs() as i64);
            if run[0].1.is_none() {
                x = run[0].0;
                continue;
            }
            path += &format!("M{x} {HEIGHT}");
            for level in run.chunk_by(|(_, one), (_, next)| one == next) {
                if let Some(&(end, Some(y))) = level.last() {
                    path += &format!("V{y}h{}", end - x);
                    x = end;
                }
            }
            path += &format!("V{HEIGHT}Z");
        }
        path
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sample is its age in seconds and its utilization.
    fn path(interval: u64, samples: &[(i64, Option<f64>)]) -> String {
        let at = |age: i64| DateTime::from_timestamp(1_000_000 - age, 0).unwrap();
        let axis = TimeAxis {
            now: at(0),
            interval: Duration::from_secs(interval),
        };
        let samples = samples.iter().map(|&(age, utilization)| HistorySample {
            time: at(age),
            utilization,
            ..HistorySample::default()
        });
        axis.path(&Vec::from_iter(samples), |sample| sample.utilization)
    }

    #[test]
    fn a_missing_step_and_an_unknown_value_are_gaps_and_zero_is_not() {
        let (full, idle) = (Some(1.0), Some(0.0));
        assert_eq!(
            path(1, &[(40, full), (20, idle), (0, idle)]),
            "M3540 52V0h20V50h40V52Z"
        );
        let apart = "M3540 52V0h20V52ZM3580 52V0h20V52Z";
        assert_eq!(path(1, &[(40, full), (0, full)]), apart);
        assert_eq!(path(60, &[(40, full), (20, None), (0, full)]), apart);
    }

    #[test]
    fn a_long_interval_is_no_gap_but_a_missed_sample_is() {
        let samples = [240, 180, 60, 0].map(|age| (age, Some(0.5)));
        assert_eq!(path(60, &samples), "M3340 52V25h80V52ZM3520 52V25h80V52Z");
    }

    #[test]
    fn nothing_is_drawn_outside_the_hour() {
        assert_eq!(path(1, &[(3595, Some(1.0))]), "M0 52V0h5V52Z");
        assert_eq!(path(1, &[(-1, Some(1.0))]), "M3580 52V0h20V52Z");
    }
}
