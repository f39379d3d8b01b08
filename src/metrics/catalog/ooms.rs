//! Failed allocations.

use super::labels::WORKLOAD;
use super::metric::Label;

pub(crate) const VERDICT: Label = "verdict";
pub(crate) const SUPPRESSED_BY: Label = "suppressed_by";
const PEER: &[Label] = &["user.id", "client.address"];

metrics! { "Failed allocations";
    NODE_FAILURES = Counter("vramscope.oom.node_failures", None, [&[VERDICT]],
        "Failed allocations reported on this node, by verdict. It starts at 0, so increase() sees the first.");
    FAILURES = Counter("vramscope.oom.failures", None, [&[VERDICT], PEER, WORKLOAD],
        "Failed allocations that a workload reported, by verdict. Kept for an hour after the workload's last failure.");
    LAST_FAILURE = Gauge("vramscope.oom.last_timestamp", Seconds, [&[VERDICT], PEER, WORKLOAD],
        "When a workload last reported a failed allocation with this verdict. Alert on this: increase() misses a series that starts at 1.");
    SUPPRESSED = Counter("vramscope.oom.suppressed", None, [&[SUPPRESSED_BY], PEER, WORKLOAD],
        "Repeated failures that got no event: the producer did not send them, or the agent's rate limit suppressed them.");
}
