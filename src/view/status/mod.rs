//! The status page, for someone without Grafana. It has no script and loads no other resource.
//!
//! The markup is in `templates/status.html`, which escapes every value.

mod gpus;
mod problems;
mod tables;
mod value;

use askama::Template;

use self::gpus::GpuCard;
use self::tables::{PoolTable, TableRow};
use self::value::PageValue;
use crate::model::gpu::GpuState;
use crate::model::node::Node;
use crate::model::status::SourceStatus;
use crate::model::text;

pub(crate) const CONTENT_TYPE: &str = "text/html; charset=utf-8";
pub(crate) const CONTENT_SECURITY_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

#[derive(Template)]
#[template(path = "status.html", whitespace = "minimize")]
struct StatusPage<'a> {
    node_name: &'a str,
    cards: Vec<GpuCard<'a>>,
    pools: Option<PoolTable>,
    host_rows: [TableRow; 1],
    sources: &'a [SourceStatus],
}

pub(crate) fn page(node_name: &str, node: &Node) -> String {
    let cards = node.gpus.iter().map(|gpu| GpuCard::new(gpu, node));
    let activity = node.activity.as_ref();
    let page = StatusPage {
        node_name,
        cards: cards.collect(),
        pools: activity.map(|activity| tables::pools(&activity.producers, &node.gpus)),
        host_rows: [tables::host_row(&node.host)],
        sources: &node.sources,
    };
    page.to_string()
}
