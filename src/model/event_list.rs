//! Who asks for past events, which ones, and the answer.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::event::{EventRecord, Severity};
use super::pushed::{Owner, Peer};

/// A user of the socket. The same uid in another pod or container is another user.
/// The fields are part of the format of the stored events.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Account {
    uid: u32,
    /// `NAMESPACE/NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pod: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    container_id: Option<String>,
}

impl Account {
    /// `None` over TCP, where nothing says who the user is.
    pub fn of(owner: &Owner) -> Option<Self> {
        let (Peer::User(uid), workload) = (owner.peer, &owner.workload) else {
            return None;
        };
        let pod = workload.namespace.as_ref().zip(workload.pod.as_ref());
        Some(Self {
            uid,
            pod: pod.map(|(namespace, pod)| format!("{namespace}/{pod}")),
            container_id: workload.container_id.clone(),
        })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Viewer {
    /// The node's root, or the agent's own user.
    Operator,
    User(Account),
    Anyone,
}

impl Viewer {
    /// Whether this viewer may see all of an event that `sender` sent.
    pub fn sees_all_of(&self, sender: Option<&Account>) -> bool {
        match self {
            Self::Operator => true,
            Self::User(account) => sender == Some(account),
            Self::Anyone => false,
        }
    }
}

/// The default asks for all events.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct EventQuery {
    pub since: Option<DateTime<Utc>>,
    /// The cursor of an earlier answer.
    pub after: Option<u64>,
    pub least_severity: Option<Severity>,
    /// Only this many of the latest events that meet the other conditions.
    pub limit: Option<usize>,
}

impl EventQuery {
    /// The value of `since` for events that are at most `age` old.
    pub fn time_before(now: DateTime<Utc>, age: Duration) -> DateTime<Utc> {
        let age = TimeDelta::from_std(age).unwrap_or(TimeDelta::MAX);
        (now.checked_sub_signed(age)).unwrap_or(DateTime::<Utc>::MIN_UTC)
    }
}

/// The answer of `GET /v1/events`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct EventList {
    pub version: u32,
    /// In the order of their arrival.
    pub events: Vec<EventRecord>,
    /// Pass it as `after` to get the events that follow.
    pub cursor: u64,
    /// The answer was cut at its greatest size, so events follow already.
    pub more: bool,
    /// Events that arrived after `after` are no longer kept.
    pub missed: bool,
}

impl EventList {
    pub const VERSION: u32 = 1;
}
