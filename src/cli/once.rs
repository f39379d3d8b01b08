//! `vramscope once`.

use std::process::ExitCode;

use super::agent_flags::AgentFlags;
use super::failure::Failure;
use super::{logging, output};
use crate::export::prometheus;
use crate::metrics::collect;
use crate::source::list::Sources;

pub(super) fn run(flags: AgentFlags) -> Result<ExitCode, Failure> {
    logging::start(flags.log_level.unwrap_or(log::LevelFilter::Info));
    let config = flags.into_config()?;
    let node =
        Sources::sample_once(&config.sources, output::announce_wait).map_err(Failure::failed)?;
    output::print(prometheus::encode(
        &collect::frame(&node),
        config.dcgm.as_ref(),
    ))?;
    Ok(ExitCode::SUCCESS)
}
