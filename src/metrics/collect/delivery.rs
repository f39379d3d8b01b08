//! Event delivery.

use strum::VariantArray;

use crate::metrics::catalog::delivery::*;
use crate::metrics::catalog::labels::REASON;
use crate::metrics::frame::{Frame, Labels};
use crate::model::delivery::{DeliveryCounts, DropReason};

pub(super) fn collect(frame: &mut Frame, counts: &DeliveryCounts) {
    let none = &Labels::NONE;
    let events = &counts.events;
    frame.add(&EVENTS_ACCEPTED, none, events.accepted);
    frame.add(&EVENTS_DELIVERED, none, events.delivered);
    frame.add(&EVENTS_QUEUED, none, events.queued);
    let reasons = DropReason::VARIANTS.iter();
    let dropped = reasons.map(|&reason| (<&str>::from(reason), events.dropped(reason)));
    frame.add_each(&EVENTS_DROPPED, none, REASON, dropped);
    if let Some(spool) = counts.spool {
        frame.add(&SPOOL_USAGE, none, spool.bytes);
        frame.add(&SPOOL_LIMIT, none, spool.limit_bytes);
        frame.add(&SPOOL_WRITABLE, none, spool.writable);
    }
    for (signal, export) in &counts.exports {
        let labels = Labels::of(SIGNAL, signal.clone());
        frame.add(&OTLP_UP, &labels, export.up);
        frame.add(&OTLP_REQUESTS, &labels, export.requests);
        frame.add(&OTLP_REJECTED, &labels, export.rejected_items);
        let failures = export.failures_by_reason.clone();
        frame.add_each(&OTLP_FAILURES, &labels, REASON, failures);
    }
}
