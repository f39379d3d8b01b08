//! The node's health and its sources, in the node's document.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::model::status::SourceStatus;
use crate::view::health::report::{HealthReport, ProblemReport};

/// A [`HealthReport`] with its sentences, so that a reader needs to know none of its names.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct HealthEntry {
    pub status: String,
    pub headline: String,
    pub problems: Vec<ProblemEntry>,
    pub unknown: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ProblemEntry {
    pub problem: String,
    pub severity: String,
    pub action: String,
    pub device: Option<u32>,
    pub hw_id: Option<String>,
    pub since: DateTime<Utc>,
    pub summary: String,
    pub instruction: String,
    pub holders: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SourceEntry {
    pub name: String,
    pub state: String,
    pub reason: Option<String>,
    pub remedy: Option<String>,
}

impl HealthEntry {
    pub fn of(report: &HealthReport) -> Self {
        Self {
            status: <&str>::from(report.status).into(),
            headline: report.headline(),
            problems: report.problems.iter().map(ProblemEntry::of).collect(),
            unknown: report.unknown.clone(),
        }
    }
}

impl ProblemEntry {
    fn of(report: &ProblemReport) -> Self {
        Self {
            problem: report.problem.name().into(),
            severity: <&str>::from(report.severity).into(),
            action: <&str>::from(report.action).into(),
            device: report.device,
            hw_id: report.hw_id.clone(),
            since: report.since,
            summary: report.summary.clone(),
            instruction: report.instruction().into(),
            holders: report.holders.clone(),
        }
    }
}

impl SourceEntry {
    pub(super) fn of(source: &SourceStatus) -> Self {
        let problem = source.problem.as_ref();
        Self {
            name: source.name.to_string(),
            state: source.state().into(),
            reason: problem.map(|problem| problem.reason.clone()),
            remedy: problem.and_then(|problem| problem.remedy.clone()),
        }
    }
}
