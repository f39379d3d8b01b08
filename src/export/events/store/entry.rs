//! One stored event.

use chrono::{DateTime, TimeDelta, Utc};
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::model::event::{EventRecord, Severity};
use crate::model::event_list::Account;

/// A larger event has its longest values cut. A failed allocation's whole message and stack fit.
const MAX_EVENT_BYTES: usize = 64 << 10;
/// A time that is further ahead comes from a wrong clock.
const MAX_AHEAD: TimeDelta = TimeDelta::minutes(1);
/// Of one request, only the first events are kept. A report's own event comes before its entries.
const MAX_REQUEST_BYTES: usize = 128 << 10;
/// More than the fields around an event take in its line, apart from the sender's names.
const FIELDS_BYTES: usize = 96;

/// The events that compete for the same room.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumCount)]
pub(crate) enum Part {
    Faults,
    Failures,
    Reports,
    Routine,
}

impl Part {
    fn of(name: &str, severity: Severity) -> Self {
        match name.split('.').nth(1) {
            Some("gpu" | "nvswitch" | "source" | "health") => Self::Faults,
            Some("debug") => Self::Reports,
            _ if severity > Severity::Info => Self::Failures,
            _ => Self::Routine,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    /// `None` for the agent's own events, and for those that came over TCP.
    pub sender: Option<Account>,
    pub part: Part,
    pub(super) time: DateTime<Utc>,
    pub(super) severity: Severity,
    /// Kept as text, which takes a fraction of a parsed record's memory.
    pub(super) json: Box<RawValue>,
    /// At least the length of its line in the file.
    pub(super) bytes: usize,
}

impl Entry {
    /// `lines` are in the format of standard output.
    pub fn of_lines(lines: &[u8], sender: Option<Account>) -> Vec<Self> {
        let mut bytes = 0;
        (lines.split_inclusive(|&byte| byte == b'\n'))
            .filter_map(|line| Self::new(serde_json::from_slice(line).ok()?, sender.clone()))
            .filter_map(|entry| entry.no_later_than(Utc::now()))
            .take_while(|entry| {
                bytes += entry.bytes;
                bytes <= MAX_REQUEST_BYTES
            })
            .collect()
    }

    /// `None` if `json` is no event.
    pub(super) fn new(mut json: Box<RawValue>, sender: Option<Account>) -> Option<Self> {
        #[derive(Deserialize)]
        struct Head {
            event_name: String,
            time: DateTime<Utc>,
            severity: Severity,
        }

        let head: Head = serde_json::from_str(json.get()).ok()?;
        if json.get().len() > MAX_EVENT_BYTES {
            json = shortened(&json)?;
        }
        let sender_bytes = serde_json::to_vec(&sender).ok()?.len();
        Some(Self {
            sender,
            part: Part::of(&head.event_name, head.severity),
            time: head.time,
            severity: head.severity,
            bytes: json.get().len() + sender_bytes + FIELDS_BYTES,
            json,
        })
    }

    /// An event from the future would head every list of the latest ones for good.
    fn no_later_than(self, now: DateTime<Utc>) -> Option<Self> {
        if self.time <= now + MAX_AHEAD {
            return Some(self);
        }
        let record = EventRecord {
            time: now,
            ..self.record()?
        };
        Self::new(to_raw_value(&record).ok()?, self.sender)
    }

    /// `None` if the file was damaged in this event's body or attributes.
    pub fn record(&self) -> Option<EventRecord> {
        serde_json::from_str(self.json.get()).ok()
    }
}

fn shortened(json: &RawValue) -> Option<Box<RawValue>> {
    let mut record: EventRecord = serde_json::from_str(json.get()).ok()?;
    let value_limits = [16 << 10, 4 << 10, 1 << 10, 256];
    value_limits.into_iter().find_map(|max_bytes| {
        record.cut_values(max_bytes);
        (to_raw_value(&record).ok()).filter(|json| json.get().len() <= MAX_EVENT_BYTES)
    })
}
