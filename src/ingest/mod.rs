//! Decodes and validates the records that producers push.

mod body;
mod event_query;
mod query;
mod refusal;
mod route;
mod size;
pub(crate) mod validate;

pub(crate) use body::{MAX_BODY_BYTES, records};
pub(crate) use event_query::event_query;
pub(crate) use query::{origin, stated_pid};
pub(crate) use refusal::Refusal;
pub(crate) use route::Route;
pub(crate) use size::MaxValues;
pub(crate) use validate::snapshots::Snapshot;
