//! The sentence for each problem that a GPU can have.

use crate::diagnose::health::GpuProblem;
use crate::model::fault::XidKind;

pub(super) fn sentence(problem: GpuProblem) -> String {
    match problem {
        GpuProblem::ThermalSlowdown => "slowed by heat".into(),
        GpuProblem::PowerBrakeSlowdown => "slowed by the power brake".into(),
        GpuProblem::HardwareSlowdown => "slowed by its hardware".into(),
        GpuProblem::RowRemapFailed => "a memory row could not be replaced".into(),
        GpuProblem::RowRemapPending => "a memory row waits for a reset".into(),
        GpuProblem::PageRetirementPending => "a page waits to be retired".into(),
        GpuProblem::UncorrectedEccErrors(count) => format!("uncorrectable ECC errors: {count}"),
        GpuProblem::RecoveryRequested(action) => {
            format!("the driver asks for recovery: {}", action.name())
        }
        GpuProblem::Xid { xid, time } => {
            let meaning = XidKind::of(xid).meaning;
            format!("Xid {xid} at {}: {meaning}", time.format("%F %R UTC"))
        }
    }
}
