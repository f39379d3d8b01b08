//! `vramscope top`.

mod agent;
mod feed;
mod interactive;
mod keys;
mod terminal;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use self::agent::AgentLink;
use super::agent_flags::AgentFlags;
use super::failure::Failure;
use super::{logging, once, output};
use crate::agent::Config;
use crate::model::text;
use crate::monitor::health::OneSample;
use crate::view::node::NodeDocument;
use crate::view::top::plain;
use crate::view::top::readings::{Readings, WithoutAgent};
use crate::view::top::trends::Trends;

/// The wait for first readings without an agent. What has not answered by then is unknown.
const READINGS_TIMEOUT: Duration = Duration::from_secs(5);
/// Closing a driver that hangs takes 0.3 s more.
const SAMPLE_WITHIN: Duration = Duration::from_secs(7);
const LATEST_EVENTS: usize = 5;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Print a plain table and exit, as when the output is not a terminal
    #[arg(long)]
    once: bool,
    /// Print the node as JSON and exit
    #[arg(long)]
    json: bool,
    #[command(
        flatten,
        next_help_heading = "The agent's flags (if an agent answers, its own apply)"
    )]
    agent: AgentFlags,
}

pub(super) fn run(args: Args) -> Result<ExitCode, Failure> {
    let log_level = args.agent.log_level;
    let config = args.agent.into_config()?;
    let is_interactive = !args.once && !args.json && terminal::can_draw();
    // A log line would be written across the screen.
    let log_level = log_level.filter(|_| !is_interactive || !io::stderr().is_terminal());
    logging::start(log_level.unwrap_or(log::LevelFilter::Off));
    if is_interactive {
        return interactive::run(config);
    }
    let agent = AgentLink::new(&config);
    let (node, as_sent, without_agent) = match agent.node() {
        Ok((node, as_sent)) => (node, as_sent, None),
        Err(cause) => {
            let mut node = sample(config)?;
            if cause == WithoutAgent::Older {
                node.health = agent.health().unwrap_or(node.health);
            }
            let as_json = json!(node);
            (node, as_json, Some(cause))
        }
    };
    if args.json {
        output::print(text::json_for_terminal(&format!("{as_sent:#}\n")))?;
    } else {
        let readings = Readings {
            events: without_agent
                .is_none()
                .then(|| agent.events(LATEST_EVENTS))
                .flatten(),
            node,
            without_agent,
            trends: Trends::default(),
        };
        let stdout = io::stdout();
        let columns = (stdout.is_terminal()).then(|| output::terminal(&stdout).columns);
        output::print(plain::table(&readings, columns))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// On a thread of its own, because even a read of sysfs can hang on a faulty node.
fn sample(config: Config) -> Result<NodeDocument, Failure> {
    let (sender, receiver) = mpsc::channel();
    let work = move || {
        let sample = OneSample {
            deadline: Some(Instant::now() + READINGS_TIMEOUT),
            ..once::sample(&config)
        };
        let _ = sender.send(sample.take());
    };
    let failed = |error| Failure::failed(format_args!("cannot take a sample: {error}"));
    thread::Builder::new().spawn(work).map_err(failed)?;
    let node = receiver.recv_timeout(SAMPLE_WITHIN);
    let node = node.map_err(|_| Failure::failed("the node did not answer in time"))?;
    Ok(NodeDocument::of(&node.map_err(failed)?))
}
