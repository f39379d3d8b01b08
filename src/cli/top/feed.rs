//! Fetches readings every second, on a thread of its own, so that the screen never waits.
//!
//! Until an agent has answered, the sources are read here. Once one has, they never are: an agent
//! may have been stopped so that the driver can be unloaded.

use std::time::{Duration, Instant};
use std::{io, thread};

use super::agent::AgentLink;
use crate::agent::Config;
use crate::monitor::health::ContinuousSample;
use crate::view::node::NodeDocument;
use crate::view::top::readings::{Readings, WithoutAgent};
use crate::view::top::trends::Trends;

const PERIOD: Duration = Duration::from_secs(1);
const PERIOD_AT_START: Duration = Duration::from_millis(200);
/// The history has the peaks that came between two requests for the node.
const ASK_HISTORY_EVERY: Duration = Duration::from_secs(30);
/// An older agent counts each request for `/v1/node` as a refusal.
const ASK_OLDER_AGENT_EVERY: Duration = Duration::from_secs(60);
const LATEST_EVENTS: usize = 50;

pub(super) enum Update {
    /// With the time at which the node was read.
    Readings(Box<Readings>, Instant),
    AgentLost(WithoutAgent),
    CannotSample(io::Error),
}

struct Feed<F> {
    agent: AgentLink,
    trends: Trends,
    deliver: F,
}

pub(super) fn start(config: Config, deliver: impl Fn(Update) + Send + 'static) -> io::Result<()> {
    let mut feed = Feed {
        agent: AgentLink::new(&config),
        trends: Trends::default(),
        deliver,
    };
    let run = move || {
        let first = match feed.agent.node() {
            Ok((node, _)) => Ok(node),
            Err(cause) => feed.sample_until_an_agent_answers(&config, cause),
        };
        match first {
            Ok(node) => feed.follow_agent(node),
            Err(error) => (feed.deliver)(Update::CannotSample(error)),
        }
    };
    let thread = thread::Builder::new().name("feed".into());
    thread.spawn(run).map(drop)
}

impl<F: Fn(Update)> Feed<F> {
    fn follow_agent(&mut self, first: NodeDocument) -> ! {
        let mut answer = Ok(first);
        let mut history_due = Instant::now();
        loop {
            match answer {
                Ok(node) => {
                    let read_at = Instant::now();
                    if read_at >= history_due {
                        self.agent.add_history(&mut self.trends);
                        history_due = read_at + ASK_HISTORY_EVERY;
                    }
                    self.deliver_readings(node, read_at, None);
                }
                Err(cause) => (self.deliver)(Update::AgentLost(cause)),
            }
            thread::sleep(PERIOD);
            answer = self.agent.node().map(|(node, _)| node);
        }
    }

    fn sample_until_an_agent_answers(
        &mut self,
        config: &Config,
        mut cause: WithoutAgent,
    ) -> io::Result<NodeDocument> {
        let mut sample = ContinuousSample::start(&config.sources, &config.health)?;
        let mut asked = Instant::now();
        loop {
            let verdict = (cause == WithoutAgent::Older).then(|| self.agent.health());
            let verdict = verdict.flatten();
            let may_ask = verdict.is_none() || asked.elapsed() >= ASK_OLDER_AGENT_EVERY;
            let mut node = NodeDocument::of(&sample.node());
            node.health = verdict.unwrap_or(node.health);
            self.deliver_readings(node, Instant::now(), Some(cause));
            sample.wait(match sample.has_first_samples() {
                true => PERIOD,
                false => PERIOD_AT_START,
            });
            if may_ask && asked.elapsed() >= PERIOD {
                match self.agent.node() {
                    Ok((node, _)) => {
                        sample.stop();
                        return Ok(node);
                    }
                    Err(latest) => (cause, asked) = (latest, Instant::now()),
                }
            }
        }
    }

    fn deliver_readings(
        &mut self,
        node: NodeDocument,
        read_at: Instant,
        without_agent: Option<WithoutAgent>,
    ) {
        self.trends.follow(&node);
        let readings = Readings {
            node,
            without_agent,
            trends: self.trends.clone(),
            events: without_agent
                .is_none()
                .then(|| self.agent.events(LATEST_EVENTS))
                .flatten(),
        };
        (self.deliver)(Update::Readings(Box::new(readings), read_at));
    }
}
