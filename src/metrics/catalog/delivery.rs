//! Event delivery.

use super::labels::REASON;
use super::metric::Label;

pub(crate) const SIGNAL: Label = "signal";

metrics! { "Event delivery and OTLP";
    EVENTS_ACCEPTED = Counter("vramscope.events.accepted", None, [],
        "Events accepted since the agent started, with those it found in the spool. Always delivered + queued + dropped.");
    EVENTS_DELIVERED = Counter("vramscope.events.delivered", None, [],
        "Events that the OTLP receiver acknowledged, or that were written to standard output.");
    EVENTS_QUEUED = UpDown("vramscope.events.queued", None, [], "Accepted events that wait to be delivered.");
    EVENTS_DROPPED = Counter("vramscope.events.dropped", None, [&[REASON]], "Accepted events that will never be delivered.");
    SPOOL_USAGE = UpDown("vramscope.spool.usage", Bytes, [], "Size of the spool's segment files. A segment is deleted once it is full and delivered.");
    SPOOL_LIMIT = UpDown("vramscope.spool.limit", Bytes, [], "Size that the spool may reach. One sender can fill half of it.");
    SPOOL_WRITABLE = Gauge("vramscope.spool.writable", None, [], "0 while the spool cannot be opened or written, else 1.");
    OTLP_UP = Gauge("vramscope.otlp.up", None, [&[SIGNAL]],
        "1 if the last OTLP request succeeded, 0 if not. Absent until the first.");
    OTLP_REQUESTS = Counter("vramscope.otlp.requests", None, [&[SIGNAL]], "OTLP requests tried, repeats included.");
    OTLP_FAILURES = Counter("vramscope.otlp.failed_requests", None, [&[SIGNAL, REASON]], "OTLP requests that failed.");
    OTLP_REJECTED = Counter("vramscope.otlp.rejected_items", None, [&[SIGNAL]],
        "Points or log records that the receiver rejected in a partial success.");
}
