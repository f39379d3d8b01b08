//! Starts and watches a job for `run`.

mod child;
mod failures;
mod folder;
mod heartbeat;
mod job;
mod kill_counters;
mod leftovers;
mod lists;

pub(crate) use child::exit_like_child;
pub(crate) use job::{Ended, Job, LaunchError, print_message};
