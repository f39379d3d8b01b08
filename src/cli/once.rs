//! `vramscope once`.

use std::process::ExitCode;
use std::sync::Arc;

use super::agent_flags::AgentFlags;
use super::failure::Failure;
use super::{logging, output};
use crate::export::frames::Frames;
use crate::source::list::Sources;

pub(super) fn run(flags: AgentFlags) -> Result<ExitCode, Failure> {
    logging::start(flags.log_level.unwrap_or(log::LevelFilter::Info));
    let config = flags.into_config()?;
    let node =
        Sources::sample_once(&config.sources, output::announce_wait).map_err(Failure::failed)?;
    let node = Arc::new(node);
    let frames = Frames::new(config.metrics, config.dcgm, move || node.clone());
    output::print(&frames.scrape().exposition.text)?;
    Ok(ExitCode::SUCCESS)
}
