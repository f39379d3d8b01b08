//! A GPU's health. The `hw.status` metric and the status page both come from [`assess`].
//!
//! To add a problem, add a variant to [`GpuProblem`], a rule here, and a sentence in
//! `view/status/problems.rs`. A rule in [`damage`] also makes the GPU degraded.

use chrono::{DateTime, Utc};
use strum::{IntoStaticStr, VariantArray};

use crate::model::event::Severity;
use crate::model::fault::{XidClass, XidGpu, XidKind};
use crate::model::gpu::{Gpu, GpuDetails, GpuState, RecoveryAction};
use crate::model::node::Node;

#[derive(Debug, PartialEq)]
pub(crate) struct GpuHealth {
    /// `None` if the status is unknown, as for a suspended GPU or after a failed reading.
    pub status: Option<HealthStatus>,
    pub problems: Vec<GpuProblem>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum HealthStatus {
    Ok,
    /// The GPU reports memory damage, or the driver asks for a recovery action.
    Degraded,
    /// The GPU is lost or does not answer.
    Failed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum GpuProblem {
    ThermalSlowdown,
    PowerBrakeSlowdown,
    HardwareSlowdown,
    RowRemapFailed,
    RowRemapPending,
    PageRetirementPending,
    UncorrectedEccErrors(u64),
    RecoveryRequested(RecoveryAction),
    Xid { xid: u32, time: DateTime<Utc> },
}

/// `gpu` is one of the GPUs of `node`.
pub(crate) fn assess(gpu: &Gpu, node: &Node) -> GpuHealth {
    let damage = gpu.details.as_deref().map(damage).unwrap_or_default();
    let status = match (&gpu.state, &gpu.details) {
        (GpuState::Down(_), _) => Some(HealthStatus::Failed),
        (GpuState::Up, _) if !damage.is_empty() => Some(HealthStatus::Degraded),
        (GpuState::Up, Some(details)) if !details.health_unread => Some(HealthStatus::Ok),
        _ => None,
    };
    let mut problems = Vec::from_iter(slowdown(gpu));
    problems.extend(damage);
    problems.extend(most_relevant_xid(gpu, node));
    GpuHealth { status, problems }
}

/// The problems that make a GPU degraded.
fn damage(details: &GpuDetails) -> Vec<GpuProblem> {
    let memory = &details.memory_health;
    let mut problems = Vec::new();
    if memory.remap_failed == Some(true) {
        problems.push(GpuProblem::RowRemapFailed);
    }
    if memory.remap_pending == Some(true) {
        problems.push(GpuProblem::RowRemapPending);
    }
    if memory.retirement_pending == Some(true) {
        problems.push(GpuProblem::PageRetirementPending);
    }
    if let Some(count @ 1..) = memory.ecc.uncorrected {
        problems.push(GpuProblem::UncorrectedEccErrors(count));
    }
    if let Some(action) = details.recovery_action
        && action != RecoveryAction::None
    {
        problems.push(GpuProblem::RecoveryRequested(action));
    }
    problems
}

/// The power cap is not a problem, because a busy GPU reaches it by design.
fn slowdown(gpu: &Gpu) -> Option<GpuProblem> {
    let events = gpu.readings.as_ref()?.clock_events?;
    let is_active = |reason| events.reasons().any(|event| event == (reason, true));
    if is_active("sw_thermal") || is_active("hw_thermal") {
        Some(GpuProblem::ThermalSlowdown)
    } else if is_active("power_brake") {
        Some(GpuProblem::PowerBrakeSlowdown)
    } else {
        is_active("hw_slowdown").then_some(GpuProblem::HardwareSlowdown)
    }
}

/// The latest hardware error, else the latest hardware warning, else the latest Xid. A hardware Xid
/// often causes later ones.
fn most_relevant_xid(gpu: &Gpu, node: &Node) -> Option<GpuProblem> {
    let this_gpu = XidGpu::of(&gpu.identity);
    let counts = node.activity.as_ref()?.faults.xids.iter();
    let chosen = counts
        .filter(|count| count.gpu.is_same(&this_gpu))
        .max_by_key(|count| {
            let kind = XidKind::of(count.xid);
            let is_hardware = kind.class == XidClass::Hardware;
            (
                is_hardware && kind.severity == Severity::Error,
                is_hardware,
                count.last,
            )
        })?;
    Some(GpuProblem::Xid {
        xid: chosen.xid,
        time: chosen.last,
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::gpu::{GpuIdentity, Vendor};

    fn health(state: GpuState, details: &GpuDetails) -> GpuHealth {
        let identity = Arc::new(GpuIdentity::new(Vendor::Nvidia, "GPU-1", 0));
        let mut gpu = Gpu::new(identity, state);
        gpu.details = Some(Arc::new(details.clone()));
        assess(&gpu, &Node::default())
    }

    #[test]
    fn a_failed_reading_rules_out_ok_but_not_degraded() {
        let mut details = GpuDetails::default();
        details.memory_health.ecc.uncorrected = Some(0);
        details.recovery_action = Some(RecoveryAction::None);
        assert_eq!(
            health(GpuState::Up, &details).status,
            Some(HealthStatus::Ok)
        );
        assert_eq!(health(GpuState::Asleep, &details).status, None);
        details.health_unread = true;
        assert_eq!(health(GpuState::Up, &details).status, None);
        details.memory_health.ecc.uncorrected = Some(2);
        let damaged = health(GpuState::Up, &details);
        assert_eq!(damaged.status, Some(HealthStatus::Degraded));
        assert_eq!(damaged.problems, [GpuProblem::UncorrectedEccErrors(2)]);
        let lost = health(GpuState::Down("lost".into()), &details);
        assert_eq!(lost.status, Some(HealthStatus::Failed));
    }
}
