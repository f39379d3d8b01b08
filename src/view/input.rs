//! The finding on a log or a snapshot in words.

use super::names::on_device;
use super::{advice, job};
use crate::diagnose::advice::Advice;
use crate::diagnose::job::InputFinding;
use crate::diagnose::job::cause::Cause;
use crate::model::fault::XidKind;
use crate::model::oom::{BlockMap, Evidence, Explanation, FailedAllocation, Verdict};
use crate::model::text::{bytes, one_line};

pub(crate) fn explain(finding: &InputFinding, evidence: &Evidence) -> Explanation {
    let Some(cause) = &finding.cause else {
        return nothing_failed(finding, evidence);
    };
    let mut explanation = job::explain(cause);
    let summary = &mut explanation.summary;
    if let (Cause::Allocation { finding, .. }, count @ 2..) = (cause, evidence.failure_count) {
        let which = finding
            .failure
            .line
            .map_or("the last".into(), |line| format!("the one on line {line}"));
        *summary += &format!(" The input has {count} failures or warnings, and this is {which}.");
    }
    if !finding.other_devices.is_empty() {
        let devices = finding.other_devices.iter();
        let devices: Vec<_> = devices
            .map(|(device, verdict)| format!("{device} ({verdict})"))
            .collect();
        *summary += &format!(" Other devices that failed: {}.", devices.join(", "));
    }
    for other in &finding.other_causes {
        *summary += &format!(" Also in the log: {}", job::explain(other).summary);
    }
    explanation
}

fn nothing_failed(finding: &InputFinding, evidence: &Evidence) -> Explanation {
    let (summary, advice) = if let Some(warning) = &finding.warning {
        (
            only_warnings(warning, evidence.failure_count),
            advice::lines(&[Advice::LeaveHeadroom]),
        )
    } else if let Some(line) = evidence
        .xids
        .iter()
        .max_by_key(|line| line.recovery.is_some())
    {
        // The driver's last recovery action matters more than any other harmless Xid.
        let (xid, pci, meaning) = (line.xid, line.pci, XidKind::of(line.xid).meaning);
        let summary = format!(
            "The log has only Xids that do not end a job. One is Xid {xid} on the GPU at {pci}: {meaning}."
        );
        let (_, action) = advice::for_xid(xid, Some(line));
        (
            summary,
            format!("Action for Xid {xid}: {}.", one_line(&action, 200)),
        )
    } else {
        (
            snapshot(evidence.largest_map()),
            advice::lines(&[Advice::AskWithRequest, Advice::RecordHistory]),
        )
    };
    Explanation {
        verdict: Verdict::None,
        summary,
        advice,
        sum: Vec::new(),
    }
}

fn only_warnings(warning: &FailedAllocation, count: u64) -> String {
    format!(
        "No allocation failed permanently: the log has only warnings ({count}), which jobs often survive. \
         In the last, the allocator could not get {}{} at its first try.",
        warning.request.map_or("memory".into(), bytes),
        on_device(warning.device)
    )
}

fn snapshot(map: Option<&BlockMap>) -> String {
    let state = map.map_or("It has no segments.".into(), |map| {
        format!(
            "Live blocks hold {} of the {} reserved{}. {} is free, and the largest free block is {}.",
            bytes(map.active()),
            bytes(map.reserved()),
            on_device(map.device),
            bytes(map.free()),
            bytes(map.largest_free_block()),
        )
    });
    format!("The snapshot records no failed allocation. {state}")
}
