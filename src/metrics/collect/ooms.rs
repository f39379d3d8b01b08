//! Failed allocations.

use crate::metrics::catalog::ooms::*;
use crate::metrics::frame::{Frame, Labels};
use crate::model::oom::OomCounts;

pub(super) fn collect(frame: &mut Frame, counts: &OomCounts) {
    let by_verdict = counts.by_verdict.iter();
    let by_verdict = by_verdict.map(|(verdict, count)| (verdict.to_string(), *count));
    frame.add_each(&NODE_FAILURES, &Labels::NONE, VERDICT, by_verdict);
    for ooms in &counts.owners {
        let owner = Labels::NONE.with_all(ooms.owner.attributes());
        for failures in &ooms.verdicts {
            let labels = owner.with(VERDICT, failures.verdict.to_string());
            frame.add(&FAILURES, &labels, failures.count);
            let seconds = failures.last.timestamp_millis() as f64 / 1e3;
            frame.add(&LAST_FAILURE, &labels, seconds);
        }
        let suppressed = [
            ("producer", ooms.suppressed_by_producer),
            ("agent", ooms.suppressed_by_agent),
        ];
        frame.add_each(&SUPPRESSED, &owner, SUPPRESSED_BY, suppressed);
    }
}
