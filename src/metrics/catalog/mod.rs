//! Every metric, declared once. The exporters, the reference and the dashboard checks read this.

#[macro_use]
mod metric;

pub(crate) mod agent;
pub(crate) mod delivery;
pub(crate) mod faults;
pub(crate) mod gpu;
pub(crate) mod health;
pub(crate) mod host;
pub(crate) mod labels;
pub(crate) mod ooms;
pub(crate) mod pushed;
#[cfg(test)]
mod reference;
pub(crate) mod reports;
pub(crate) mod workloads;

use self::metric::Area;
pub(crate) use self::metric::{Kind, Label, Metric, prometheus_label};

static AREAS: &[&Area] = &[
    &health::AREA,
    &gpu::device::AREA,
    &gpu::process::AREA,
    &gpu::mig::AREA,
    &gpu::links::AREA,
    &gpu::health::AREA,
    &faults::AREA,
    &workloads::AREA,
    &host::AREA,
    &pushed::AREA,
    &ooms::AREA,
    &reports::AREA,
    &delivery::AREA,
    &agent::AREA,
];

pub(crate) fn all() -> impl Iterator<Item = &'static Metric> {
    AREAS.iter().flat_map(|area| area.metrics.iter().copied())
}

/// Health and the agent's own state, which a push sends before all else.
pub(crate) fn essential() -> impl Iterator<Item = &'static Metric> {
    let areas = [&health::AREA, &agent::AREA, &delivery::AREA].into_iter();
    let of_gpus = [&gpu::device::UP, &gpu::health::STATUS];
    areas
        .flat_map(|area| area.metrics.iter().copied())
        .chain(of_gpus)
}

/// Whether the agent itself does the counting, and a series appears with its first count.
pub(crate) fn starts_at_zero(metric: &Metric) -> bool {
    let counted = [
        &faults::XID_ERRORS,
        &faults::SXID_ERRORS,
        &faults::DRIVER_FAILURES,
        &ooms::FAILURES,
        &ooms::SUPPRESSED,
        &reports::REPORTS,
        &reports::FINDINGS,
    ];
    counted.into_iter().any(|one| std::ptr::eq(one, metric))
}
