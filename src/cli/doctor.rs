//! `vramscope doctor`.

use std::process::ExitCode;

use super::agent_flags::AgentFlags;
use super::failure::Failure;
use super::{logging, output};
use crate::model::status::{SourceProblem, SourceStatus};
use crate::model::text;
use crate::source::list::Sources;

pub(super) fn run(flags: AgentFlags) -> Result<ExitCode, Failure> {
    logging::start(flags.log_level.unwrap_or(log::LevelFilter::Off));
    let config = flags.into_config()?;
    let node =
        Sources::sample_once(&config.sources, output::announce_wait).map_err(Failure::failed)?;
    let mut lines = Vec::new();
    for source in &node.sources {
        describe_source(source, &mut lines);
    }
    for line in config.otlp.describe() {
        lines.push(row("otlp", "", &line));
    }
    for name in config.dcgm.iter().flat_map(|view| &view.counters.left_out) {
        lines.push(row(
            "dcgm",
            "",
            &format!("{name} is left out: vramscope cannot supply it"),
        ));
    }
    output::print(lines.concat())?;

    let mut problems = node.sources.iter().flat_map(|source| &source.problem);
    Ok(ExitCode::from(u8::from(
        problems.any(|problem| !problem.absent),
    )))
}

fn describe_source(source: &SourceStatus, lines: &mut Vec<String>) {
    lines.push(row(&source.name, source.state(), source.purpose()));
    for SourceProblem { reason, remedy, .. } in source.problem.iter().chain(&source.caveats) {
        lines.push(row("", "", reason));
        lines.extend(
            remedy
                .iter()
                .map(|remedy| row("", "", &format!("what to do: {remedy}"))),
        );
    }
    if source.implausible > 0 {
        lines.push(row(
            "",
            "",
            &format!("implausible values dropped: {}", source.implausible),
        ));
    }
}

fn row(name: &str, state: &str, detail: &str) -> String {
    format!("{name:<9}{state:<8}{}\n", text::one_line(detail, 1024))
}
