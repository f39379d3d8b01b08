//! The causes that `run` can see without an agent.

use super::cause::{Cause, choose};
use crate::diagnose::oom::analyse;
use crate::model::job::{JobExit, KillsDuringJob};
use crate::model::oom::{BlockMap, Explanation, FailedAllocation, Verdict};

/// A failed allocation in one of the job's processes.
pub(crate) struct FailureInJob {
    pub failure: FailedAllocation,
    pub map: Option<BlockMap>,
    /// Its exception ended the process.
    pub fatal: bool,
    /// The agent's explanation, if the process reported the failure to an agent.
    pub explanation: Option<Explanation>,
}

/// For a job that failed. `failures` are oldest first, because one rank's failure can cause the others'.
pub(crate) fn seen_by_launcher(
    job: &JobExit,
    mut failures: Vec<FailureInJob>,
    kills: KillsDuringJob,
) -> Option<Cause> {
    let counters = Cause::KillCounters {
        kills,
        by_sigkill: job.was_killed(),
    };
    failures.sort_by_key(|failure| !failure.failure.has_details());
    choose(failures.into_iter().map(allocation).chain([counters]))
}

fn allocation(
    FailureInJob {
        failure,
        map,
        fatal,
        explanation,
    }: FailureInJob,
) -> Cause {
    let finding = Box::new(analyse(&failure, map.as_ref(), None));
    match explanation {
        // The agent knew the GPU's other processes, but it did not get the exception's text.
        Some(explanation)
            if explanation.verdict != Verdict::Unknown || finding.verdict() == Verdict::Unknown =>
        {
            Cause::ExplainedAllocation { explanation, fatal }
        }
        _ => Cause::Allocation { finding, fatal },
    }
}
