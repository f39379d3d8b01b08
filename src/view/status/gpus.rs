//! The data for each GPU's card.

use super::chart::Chart;
use super::memory::{self, InstanceRow, LegendEntry, MemoryBar};
use super::value::PageValue;
use crate::model::gpu::{Gpu, GpuState};
use crate::model::health::{GpuRef, GpuStatus, Severity};
use crate::model::node::Node;
use crate::view::health::report::ProblemReport;

pub(super) struct GpuCard<'a> {
    pub gpu: &'a Gpu,
    pub state: PageValue,
    pub problems: Vec<ProblemReport>,
    pub memory: Option<MemoryBar>,
    pub instances: Vec<InstanceRow<'a>>,
    pub legend: Vec<LegendEntry<'a>>,
    pub charts: Vec<Chart>,
}

impl<'a> GpuCard<'a> {
    pub fn new(gpu: &'a Gpu, node: &Node, charts: Vec<Chart>) -> Self {
        let own = GpuRef::of(&gpu.identity);
        let problems: Vec<_> = node
            .health
            .problems_of(&own)
            .map(ProblemReport::of)
            .collect();
        let is_critical = problems.iter().any(|it| it.severity == Severity::Critical);
        let state = match (node.health.status_of(&own), &gpu.state) {
            (_, GpuState::Down(..)) => PageValue::Badge("bad", "down"),
            (Some(GpuStatus::Failed), _) => PageValue::Badge("bad", "failed"),
            (Some(GpuStatus::Degraded), _) if is_critical => PageValue::Badge("bad", "degraded"),
            (Some(GpuStatus::Degraded), _) => PageValue::Badge("warn", "degraded"),
            (_, GpuState::Asleep) => PageValue::Badge("dim", "asleep"),
            (_, GpuState::Released) => PageValue::Badge("dim", "driver released"),
            (_, GpuState::Unknown) => PageValue::Badge("dim", "unknown"),
            (None, _) => PageValue::Badge("dim", "up"),
            (Some(GpuStatus::Ok), _) => PageValue::Badge("good", "up"),
        };
        let legend = gpu.process_list.as_deref().map(memory::legend);
        let legend = legend.unwrap_or_default();
        Self {
            gpu,
            state,
            problems,
            memory: MemoryBar::new(gpu.memory(), &legend),
            instances: memory::instances(gpu, &legend),
            legend,
            charts,
        }
    }

    /// Such a problem already says why the GPU is down.
    pub fn has_failure(&self) -> bool {
        self.problems.iter().any(|it| it.problem.is_failure())
    }

    /// Utilization, temperature and power, as far as they are known.
    pub fn readings(&self) -> Vec<String> {
        let Some(readings) = &self.gpu.readings else {
            return Vec::new();
        };
        let busy = readings.utilization.general;
        let texts = [
            busy.map(|ratio| format!("{:.0}% busy", ratio * 100.0)),
            readings.temperature.map(|value| format!("{value:.0} °C")),
            readings.power.map(|watts| format!("{watts:.0} W")),
        ];
        texts.into_iter().flatten().collect()
    }
}
