//! The stored events, as each viewer may see them. Nothing here waits for the disk.

use std::cmp::Reverse;

use super::shared::Monitor;
use crate::events::public::public_part;
use crate::export::events::store::{Entry, Part};
use crate::model::event::{EventRecord, EventSummary, Severity};
use crate::model::event_list::{EventList, EventQuery, Viewer};

impl Monitor {
    /// The latest events of at least this severity, newest first, with only what anyone may see.
    pub fn recent_events(&self, limit: usize, least: Severity) -> Vec<EventSummary> {
        let query = EventQuery {
            least_severity: Some(least),
            limit: Some(limit),
            ..EventQuery::default()
        };
        let viewer = &Viewer::Anyone;
        let found = (self.events.store).find(&query, |entry| is_listed(entry, viewer));
        let newest_first = found.entries.iter().rev();
        let records = newest_first.filter_map(|entry| as_seen_by(entry, viewer));
        let mut summaries: Vec<_> = records.map(|record| EventSummary::of(&record)).collect();
        summaries.sort_by_key(|summary| Reverse(summary.time));
        summaries
    }

    pub fn list_events(&self, query: &EventQuery, viewer: &Viewer) -> EventList {
        let mut found = (self.events.store).find(query, |entry| is_listed(entry, viewer));
        let more = found.cut_to_one_answer();
        let entries = found.entries.iter();
        EventList {
            version: EventList::VERSION,
            events: (entries.filter_map(|entry| as_seen_by(entry, viewer))).collect(),
            cursor: found.cursor,
            more,
            missed: found.missed,
        }
    }
}

/// No part of a debugging report is public.
fn is_listed(entry: &Entry, viewer: &Viewer) -> bool {
    entry.part != Part::Reports || viewer.sees_all_of(entry.sender.as_ref())
}

fn as_seen_by(entry: &Entry, viewer: &Viewer) -> Option<EventRecord> {
    let record = entry.record()?;
    Some(match viewer.sees_all_of(entry.sender.as_ref()) {
        true => record,
        false => public_part(record),
    })
}
