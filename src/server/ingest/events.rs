//! The route that lists past events, and who is asking.

use chrono::Utc;

use super::health;
use crate::ingest::{self, Refusal};
use crate::model::event_list::{Account, EventList, Viewer};
use crate::model::pushed::Owner;
use crate::monitor::Monitor;

/// A peer without a `pid` is nobody in particular, since it could be in any pod.
pub(super) fn list(
    monitor: &Monitor,
    owner: &Owner,
    pid: Option<u32>,
    query: &str,
) -> Result<EventList, Refusal> {
    let query = ingest::event_query(query, Utc::now())?;
    let viewer = match health::authorize(monitor, owner, pid) {
        Ok(()) => Viewer::Operator,
        Err(_) => (pid.and(Account::of(owner))).map_or(Viewer::Anyone, Viewer::User),
    };
    Ok(monitor.list_events(&query, &viewer))
}
