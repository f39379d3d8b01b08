//! Each GPU's last ten minutes: the agent's history, continued with what `top` has seen since.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};

use crate::view::node::NodeDocument;

pub(crate) const SPAN: Duration = Duration::from_secs(600);
pub(crate) const STEP: Duration = Duration::from_secs(10);
/// The most cells that a chart of [`SPAN`] can fill.
pub(super) const STEPS: usize = (SPAN.as_secs() / STEP.as_secs()) as usize;

/// The highest readings of a step.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Point {
    pub memory_used: Option<u64>,
    pub utilization: Option<f64>,
    /// The encoder or the decoder was seen to work. The agent's history does not tell.
    pub has_video_work: bool,
}

impl Point {
    fn merge(self, other: Self) -> Self {
        let ratios = [self.utilization, other.utilization];
        Self {
            memory_used: self.memory_used.max(other.memory_used),
            utilization: ratios.into_iter().flatten().reduce(f64::max),
            has_video_work: self.has_video_work || other.has_video_work,
        }
    }
}

/// By `hw_id`, then by the number of steps since the epoch.
#[derive(Debug, Clone, Default)]
pub(crate) struct Trends(BTreeMap<String, BTreeMap<i64, Point>>);

fn step_at(time: DateTime<Utc>) -> i64 {
    time.timestamp().div_euclid(STEP.as_secs() as i64)
}

impl Trends {
    pub fn add(&mut self, hw_id: &str, time: DateTime<Utc>, point: Point) {
        let steps = self.0.entry(hw_id.to_owned()).or_default();
        let known = steps.entry(step_at(time)).or_default();
        *known = known.merge(point);
    }

    /// Adds the node's readings, and forgets what is too old to be shown.
    pub fn follow(&mut self, node: &NodeDocument) {
        for gpu in &node.gpus {
            let point = Point {
                memory_used: gpu.memory.map(|memory| memory.used_bytes),
                utilization: gpu.utilization_ratio,
                has_video_work: gpu.has_video_work == Some(true),
            };
            self.add(&gpu.hw_id, node.time, point);
        }
        let now = step_at(node.time);
        self.0.retain(|_, steps| {
            steps.retain(|step, _| (0..=STEPS as i64).contains(&(now - step)));
            !steps.is_empty()
        });
    }

    /// A point for each of `cells`, oldest first. `cells` should divide [`STEPS`]. The cells
    /// begin at fixed times, so that a chart moves without changing its shape.
    pub(super) fn points(&self, hw_id: &str, now: DateTime<Utc>, cells: usize) -> Vec<Point> {
        let mut points = vec![Point::default(); cells];
        let steps_in_cell = (STEPS / cells.max(1)).max(1) as i64;
        let first = step_at(now).div_euclid(steps_in_cell) + 1 - cells as i64;
        for (step, point) in self.0.get(hw_id).into_iter().flatten() {
            let position = usize::try_from(step.div_euclid(steps_in_cell) - first);
            if let Some(cell) = position.ok().and_then(|it| points.get_mut(it)) {
                *cell = cell.merge(*point);
            }
        }
        points
    }

    /// For how many whole minutes the GPU is known to have run no kernel, and no video work was seen.
    pub(super) fn idle_minutes(&self, hw_id: &str, now: DateTime<Utc>) -> u64 {
        let steps = self.0.get(hw_id);
        let is_idle = |back: &i64| {
            let point = steps.and_then(|steps| steps.get(&(step_at(now) - back)));
            point.is_some_and(|point| point.utilization == Some(0.0) && !point.has_video_work)
        };
        // The oldest step may be known only in part, and the newest has only begun.
        let whole_steps = (0..).take_while(is_idle).count().saturating_sub(2);
        whole_steps as u64 * STEP.as_secs() / 60
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> DateTime<Utc> {
        DateTime::from_timestamp(6000 + seconds, 0).unwrap()
    }

    fn trends(samples: impl IntoIterator<Item = (i64, u64, f64)>) -> Trends {
        let mut trends = Trends::default();
        for (seconds, bytes, ratio) in samples {
            let point = Point {
                memory_used: Some(bytes),
                utilization: Some(ratio),
                has_video_work: false,
            };
            trends.add("a", at(seconds), point);
        }
        trends
    }

    #[test]
    fn a_cell_keeps_its_peak_and_a_gap_stays_unknown() {
        let trends = trends([(-1, 99, 0.0), (0, 5, 0.0), (30, 9, 0.0), (599, 2, 0.0)]);
        let points = trends.points("a", at(599), 3);
        let memory = Vec::from_iter(points.iter().map(|point| point.memory_used));
        assert_eq!(memory, [Some(9), None, Some(2)]);
    }

    #[test]
    fn idle_time_ends_at_work_or_at_a_gap() {
        let idle = |from| (from..=300).map(|seconds| (seconds, 1, 0.0));
        let minutes = |trends: Trends| trends.idle_minutes("a", at(300));
        assert_eq!(minutes(trends(idle(0))), 4);
        assert_eq!(minutes(trends(idle(0).chain([(200, 1, 0.01)]))), 1);
        assert_eq!(minutes(trends(idle(250).chain([(0, 1, 0.0)]))), 0);
    }

    #[test]
    fn idle_time_ends_at_video_work_which_a_later_history_does_not_erase() {
        for (seconds, minutes) in [(300, 0), (270, 0), (200, 1)] {
            let mut trends = trends((0..=300).map(|seconds| (seconds, 1, 0.0)));
            for has_video_work in [true, false] {
                let point = Point {
                    has_video_work,
                    ..Point::default()
                };
                trends.add("a", at(seconds), point);
            }
            assert_eq!(trends.idle_minutes("a", at(300)), minutes);
        }
    }
}
