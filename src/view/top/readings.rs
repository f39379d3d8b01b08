//! All that `top` knows at one moment.

use chrono::{DateTime, Utc};
use serde::Deserialize;

use super::trends::Trends;
use crate::view::node::NodeDocument;
use crate::view::node::holder::WorkloadEntry;

pub(crate) struct Readings {
    pub node: NodeDocument,
    /// Why `top` has read the machine itself, if it has.
    pub without_agent: Option<WithoutAgent>,
    pub trends: Trends,
    /// Newest first. `None` if they are not known.
    pub events: Option<Vec<EventLine>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WithoutAgent {
    NotRunning,
    Forbidden,
    Silent,
    /// It has no `/v1/node`, but gives its health verdict.
    Older,
    /// Its answer is a refusal, or is of a version that this release does not know.
    NotUnderstood,
}

impl WithoutAgent {
    pub fn sentence(self) -> &'static str {
        match self {
            Self::NotRunning => "no agent is running",
            Self::Forbidden => "no permission to ask the agent",
            Self::Silent => "the agent does not answer",
            Self::Older => "the agent is an older release",
            Self::NotUnderstood => "the agent's answer cannot be read",
        }
    }
}

/// The part of an event's JSON that is shown.
#[derive(Deserialize)]
pub(crate) struct EventLine {
    pub time: DateTime<Utc>,
    pub severity: String,
    pub body: String,
    #[serde(rename = "attributes", default)]
    pub workload: WorkloadEntry,
}
