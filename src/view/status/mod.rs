//! The status page, for someone without Grafana. It loads no other resource.
//!
//! The markup is in `templates/status.html`, which escapes every value. The page is complete without
//! its script, which only fetches it again and copies the differences.

mod assets;
mod chart;
mod events;
mod gpus;
mod host;
mod memory;
mod pools;
mod summary;
mod value;

use std::time::Duration;

use askama::Template;

pub(crate) use self::assets::content_security_policy;
use self::chart::TimeAxis;
pub(crate) use self::chart::{SPAN as HISTORY_SPAN, STEP as HISTORY_STEP};
use self::events::EventRow;
use self::gpus::GpuCard;
use self::pools::PoolTable;
use self::summary::Summary;
use self::value::{PageValue, TableRow};
use crate::model::event::EventSummary;
use crate::model::gpu::GpuState;
use crate::model::health::{NodeStatus, Severity};
use crate::model::history::GpuHistory;
use crate::model::node::Node;
use crate::view::health::report::HealthReport;

pub(crate) const CONTENT_TYPE: &str = "text/html; charset=utf-8";

/// What the agent remembers.
#[derive(Default)]
pub(crate) struct Past {
    /// Over [`HISTORY_SPAN`], in steps of [`HISTORY_STEP`].
    pub histories: Vec<GpuHistory>,
    /// How often the GPUs are sampled.
    pub interval: Duration,
    /// The latest warnings and errors, newest first, with only what anyone may see.
    pub events: Vec<EventSummary>,
}

#[derive(Template)]
#[template(path = "status.html", whitespace = "minimize")]
struct StatusPage<'a> {
    node: &'a Node,
    summary: Summary<'a>,
    health: HealthReport,
    cards: Vec<GpuCard<'a>>,
    events: Vec<EventRow<'a>>,
    pools: Option<PoolTable>,
    host_rows: [TableRow; 1],
}

impl StatusPage<'_> {
    fn status(&self) -> PageValue {
        let colour = match self.health.status {
            NodeStatus::Healthy => "good",
            NodeStatus::Warning => "warn",
            NodeStatus::Critical => "bad",
            NodeStatus::Unknown => "dim",
        };
        PageValue::Badge(colour, self.health.status.into())
    }

    fn colour(&self, severity: &Severity) -> &'static str {
        match severity {
            Severity::Warning => "warn",
            Severity::Critical => "bad",
        }
    }
}

pub(crate) fn page(node: &Node, past: &Past) -> String {
    let axis = TimeAxis {
        now: node.time,
        interval: past.interval,
    };
    let card = |gpu| GpuCard::new(gpu, node, axis.charts(gpu, &past.histories));
    let cards: Vec<_> = node.gpus.iter().map(card).collect();
    let activity = node.activity.as_ref();
    let page = StatusPage {
        node,
        summary: Summary::new(node, &cards),
        health: HealthReport::of(node),
        cards,
        events: events::rows(&past.events, node),
        pools: activity.map(|activity| pools::table(&activity.producers, &node.gpus)),
        host_rows: [host::row(&node.host)],
    };
    page.to_string()
}
