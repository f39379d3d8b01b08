//! The routes that read what the agent knows. They are served on the socket only.

use std::time::Duration;

use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use serde::Serialize;

use super::events;
use crate::ingest::Refusal;
use crate::model::pushed::{Owner, Peer};
use crate::monitor::Monitor;
use crate::server::connections::{self, Response};
use crate::view::history::HistoryReport;
use crate::view::node::NodeDocument;

const DEFAULT_HISTORY: Duration = Duration::from_secs(600);

/// `None` if the request is for none of these routes. `pid` is `None` for a peer that may be in a
/// pod or container that `owner` does not name.
pub(super) fn answer(
    monitor: &Monitor,
    owner: &Owner,
    pid: Option<u32>,
    head: &Parts,
) -> Option<Result<Response, Refusal>> {
    if head.method != Method::GET || !matches!(owner.peer, Peer::User(_)) {
        return None;
    }
    let query = head.uri.query().unwrap_or("");
    match head.uri.path() {
        "/v1/history" => Some(history(monitor, query)),
        "/v1/events" => Some(events::list(monitor, owner, pid, query).and_then(|it| json(&it))),
        "/v1/node" => Some(json(&NodeDocument::of(&monitor.node()))),
        _ => None,
    }
}

fn history(monitor: &Monitor, query: &str) -> Result<Response, Refusal> {
    let (mut span, mut step) = (DEFAULT_HISTORY, Duration::ZERO);
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        match &*name {
            "since" => span = duration("since", &value)?,
            "step" => step = duration("step", &value)?,
            _ => return Err(Refusal::BadRequest("the query takes since and step".into())),
        }
    }
    json(&HistoryReport::of(monitor.history(span, step)))
}

fn duration(name: &str, value: &str) -> Result<Duration, Refusal> {
    humantime::parse_duration(value).map_err(|_| {
        Refusal::BadRequest(format!(
            "the query's {name} must be a time with its unit, such as 30s or 1h"
        ))
    })
}

fn json(document: &impl Serialize) -> Result<Response, Refusal> {
    let text = serde_json::to_string(document);
    let text = text.map_err(|error| Refusal::Unavailable(error.to_string()))? + "\n";
    Ok(connections::response(
        StatusCode::OK,
        "application/json",
        text,
    ))
}
