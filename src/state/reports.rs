//! Counts of debugging reports and of the errors in them.

use std::collections::BTreeSet;

use crate::client::records::report::DebuggingTool;
use crate::model::report::{self, DetailedReport, FindingKind, ReportCounts};

/// How many tool names, and how many kinds, producers may make up. Further ones count as `Other`.
const MAX_CUSTOM_LABELS: usize = 16;

#[derive(Default)]
pub(crate) struct ReportCounter {
    pub counts: ReportCounts,
    custom_tools: BTreeSet<String>,
    custom_kinds: BTreeSet<String>,
}

impl ReportCounter {
    pub fn add(&mut self, detailed: &DetailedReport) {
        let tool = detailed.tool_name();
        let is_custom = matches!(detailed.report.tool, DebuggingTool::Custom(_));
        let is_known = !is_custom || report::tool::ALL.contains(&tool);
        let tool = label(tool, is_known, &mut self.custom_tools);
        for (kind, count) in detailed.errors() {
            let kind = label(kind, report::is_known_kind(kind), &mut self.custom_kinds);
            let by_kind = self.counts.findings.entry(tool.clone()).or_default();
            let total = by_kind.entry(kind).or_default();
            *total = total.saturating_add(count.into());
        }
        *self.counts.reports_by_tool.entry(tool).or_default() += 1;
    }
}

fn label(name: &str, is_known: bool, custom: &mut BTreeSet<String>) -> String {
    if !is_known && custom.len() < MAX_CUSTOM_LABELS {
        custom.insert(name.to_owned());
    }
    if is_known || custom.contains(name) {
        name.to_owned()
    } else {
        FindingKind::Other.into_str().to_owned()
    }
}
