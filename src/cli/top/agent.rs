//! What `top` asks the agent.

use std::io::ErrorKind;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use crate::agent::Config;
use crate::client::reporter::client::{Client, SendError};
use crate::view::health::report::HealthReport;
use crate::view::history::HistoryReport;
use crate::view::node::health::HealthEntry;
use crate::view::node::{self, NodeDocument};
use crate::view::top::readings::{EventLine, WithoutAgent};
use crate::view::top::trends::{self, Point, Trends};

/// The limit for each step of a request.
const TIMEOUT: Duration = Duration::from_millis(1500);

/// As much of `/v1/events` as `top` needs.
#[derive(Deserialize)]
struct EventAnswer {
    events: Vec<EventLine>,
    cursor: u64,
    more: bool,
}

pub(super) struct AgentLink(Client);

impl AgentLink {
    pub fn new(config: &Config) -> Self {
        Self(Client::new(config.socket.clone(), None, None))
    }

    fn get(&self, route: &str, query: &[(&str, &str)]) -> Result<Value, SendError> {
        let reply = self.0.request("GET", route, query, b"", TIMEOUT);
        reply.inspect_err(|error| log::info!("{route}: {error}"))
    }

    /// Also gives the document as it was sent, with the keys that this release does not know.
    pub fn node(&self) -> Result<(NodeDocument, Value), WithoutAgent> {
        let reply = self.get("/v1/node", &[]).map_err(|error| match error {
            SendError::NoAgent { cause, .. } => match cause.kind() {
                ErrorKind::PermissionDenied => WithoutAgent::Forbidden,
                // The backlog of a stopped agent fills up.
                ErrorKind::WouldBlock => WithoutAgent::Silent,
                _ => WithoutAgent::NotRunning,
            },
            SendError::NoAnswer(_) => WithoutAgent::Silent,
            SendError::Refused { status: 404, .. } => WithoutAgent::Older,
            _ => WithoutAgent::NotUnderstood,
        })?;
        match NodeDocument::deserialize(&reply) {
            Ok(document) if document.version == node::VERSION => Ok((document, reply)),
            _ => Err(WithoutAgent::NotUnderstood),
        }
    }

    /// For an agent without `/v1/node`. It has watched for longer than `top`, so its verdict counts.
    pub fn health(&self) -> Option<HealthEntry> {
        let report = HealthReport::deserialize(self.get("/v1/health", &[]).ok()?).ok()?;
        Some(HealthEntry::of(&report))
    }

    /// The latest events, newest first.
    pub fn events(&self, limit: usize) -> Option<Vec<EventLine>> {
        let (mut events, mut after) = (Vec::new(), None);
        // Large events come in several answers, and each answer has at least one.
        for _ in 0..limit {
            let limit = limit.to_string();
            let mut query = vec![("limit", limit.as_str())];
            query.extend(after.as_deref().map(|cursor| ("after", cursor)));
            let answer = EventAnswer::deserialize(self.get("/v1/events", &query).ok()?).ok()?;
            events.extend(answer.events);
            if !answer.more {
                break;
            }
            after = Some(answer.cursor.to_string());
        }
        events.sort_by_key(|event| event.time);
        Some(events.into_iter().rev().take(limit).collect())
    }

    /// If the agent does not give it, the trends have only what `top` has seen.
    pub fn add_history(&self, trends: &mut Trends) {
        // The agent's steps begin at other times. With shorter ones, none of ours stays empty.
        let [since, step] = [trends::SPAN, trends::STEP / 2].map(|it| format!("{}s", it.as_secs()));
        let reply = self.get("/v1/history", &[("since", &since), ("step", &step)]);
        let history = reply
            .ok()
            .and_then(|it| HistoryReport::deserialize(it).ok());
        for gpu in history.into_iter().flat_map(|history| history.gpus) {
            for sample in gpu.samples {
                let point = Point {
                    memory_used: sample.memory_used_bytes,
                    utilization: sample.utilization,
                    has_video_work: false,
                };
                trends.add(gpu.hw_id.as_str(), sample.time, point);
            }
        }
    }
}
