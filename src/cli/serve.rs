//! `vramscope serve`.

use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::agent_flags::AgentFlags;
use super::failure::Failure;
use super::{logging, malloc};
use crate::agent;

/// Enough for every listener's connections at once.
const WANTED_DESCRIPTORS: u64 = 4096;
pub(super) fn run(flags: AgentFlags) -> Result<ExitCode, Failure> {
    malloc::set_thresholds();
    logging::abort_on_panic();
    logging::start(flags.log_level.unwrap_or(log::LevelFilter::Info));
    raise_descriptor_limit();
    agent::run(flags.into_config()?).map_err(Failure::failed)?;
    Ok(ExitCode::SUCCESS)
}

fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(WANTED_DESCRIPTORS, |maximum| {
        maximum.min(WANTED_DESCRIPTORS)
    });
    if current.is_some_and(|current| current < wanted) {
        // If this fails, the listeners accept fewer connections.
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: Some(wanted),
                maximum,
            },
        );
    }
}
