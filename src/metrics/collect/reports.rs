//! Debugging reports.

use crate::metrics::catalog::reports::*;
use crate::metrics::frame::{Frame, Labels};
use crate::model::report::ReportCounts;

pub(super) fn collect(frame: &mut Frame, counts: &ReportCounts) {
    let reports = counts.reports_by_tool.clone();
    frame.add_each(&REPORTS, &Labels::NONE, TOOL, reports);
    for (tool, kinds) in counts.findings.clone() {
        frame.add_each(&FINDINGS, &Labels::of(TOOL, tool), KIND, kinds);
    }
}
