//! Debugging reports.

use super::metric::Label;

pub(crate) const TOOL: Label = "tool";
pub(crate) const KIND: Label = "kind";

metrics! { "Debugging reports";
    REPORTS = Counter("vramscope.debug.reports", None, [&[TOOL]], "Debugging reports accepted.");
    FINDINGS = Counter("vramscope.debug.findings", None, [&[TOOL, KIND]],
        "Errors in accepted debugging reports, repeats included.");
}
