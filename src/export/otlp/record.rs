//! An event with its uid, as the line of JSON that goes to standard output or the spool.

use std::borrow::Cow;
use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use uuid::Uuid;

pub(crate) use crate::model::event::EventRecord;
use crate::model::event::{Event, Value};

pub(super) const UID: &str = "log.record.uid";
/// Set on a record in which a value was truncated.
pub(super) const TRUNCATED: &str = "vramscope.truncated";

const MAX_VALUE_BYTES: usize = 64 << 10;
const MAX_ATTRIBUTES_BYTES: usize = 192 << 10;
/// Each value may have this size, even after the record has reached its limit.
const MIN_VALUE_BYTES: usize = 1 << 10;
/// The approximate encoded size of a number, or of the framing around a text.
pub(super) const ITEM_BYTES: usize = 12;

impl From<Event> for EventRecord {
    fn from(event: Event) -> Self {
        let mut attributes = BTreeMap::new();
        let mut left = MAX_ATTRIBUTES_BYTES;
        let mut truncated = false;
        for (key, mut value) in event.attributes {
            let allowed = left.clamp(MIN_VALUE_BYTES, MAX_VALUE_BYTES);
            let mut budget = allowed;
            truncated |= truncate(&mut value, &mut budget);
            left = left.saturating_sub(allowed - budget);
            attributes.insert(key.into(), value);
        }
        if truncated {
            attributes.insert(TRUNCATED.into(), true.into());
        }
        attributes.insert(UID.into(), new_uid(Utc::now()).to_string().into());
        Self {
            event_name: Cow::Borrowed(event.name.into()),
            time: event.time,
            severity: event.severity,
            body: event.body,
            attributes,
        }
    }
}

impl EventRecord {
    /// When the record was made, which its uid holds. Earlier releases' uids hold no time, so the
    /// event's own is used. Either is the same at every send.
    pub(super) fn observed_time(&self) -> DateTime<Utc> {
        let made = match self.attributes.get(UID) {
            Some(Value::Text(uid)) => time_of_uid(uid),
            _ => None,
        };
        let is_representable = |time: &DateTime<Utc>| time.timestamp_nanos_opt() > Some(0);
        made.or(Some(self.time))
            .filter(is_representable)
            .unwrap_or(DateTime::UNIX_EPOCH)
    }

    /// Cuts each value to about `max_bytes`.
    pub fn cut_values(&mut self, max_bytes: usize) {
        let mut truncated = false;
        for value in self.attributes.values_mut() {
            if let Value::Text(text) = value {
                // A text that was cut before keeps one marker, with the sum.
                let (whole, cut_before) = split_cut_marker(text);
                let (kept, cut) = whole.split_at(whole.floor_char_boundary(max_bytes));
                if !cut.is_empty() {
                    *text = kept.to_owned() + &cut_marker(cut_before.saturating_add(cut.len()));
                    truncated = true;
                }
            } else {
                truncated |= truncate(value, &mut { max_bytes });
            }
        }
        if truncated {
            self.attributes.insert(TRUNCATED.into(), true.into());
        }
    }

    pub fn write_line(&self, lines: &mut Vec<u8>) {
        serde_json::to_writer(&mut *lines, self)
            .expect("plain data with text keys serialises into memory");
        lines.push(b'\n');
    }
}

/// A UUID of version 7. Its milliseconds are rounded up, so that they are not before the event.
fn new_uid(now: DateTime<Utc>) -> Uuid {
    let milliseconds = u64::try_from(now.timestamp_millis() + 1).unwrap_or(0);
    // Both versions have their fixed bits in the same places.
    let [_, _, _, _, _, _, random @ ..] = Uuid::new_v4().into_bytes();
    uuid::Builder::from_unix_timestamp_millis(milliseconds, &random).into_uuid()
}

fn time_of_uid(uid: &str) -> Option<DateTime<Utc>> {
    let (seconds, nanoseconds) = Uuid::try_parse(uid).ok()?.get_timestamp()?.to_unix();
    DateTime::from_timestamp(seconds.try_into().ok()?, nanoseconds)
}

/// The end of a text that was cut.
pub(super) fn cut_marker(bytes: usize) -> String {
    format!("… [{bytes} bytes cut]")
}

/// The text without its marker, and the bytes that were cut from it.
pub(super) fn split_cut_marker(text: &str) -> (&str, usize) {
    let split = || {
        let (kept, bytes) = text.strip_suffix(" bytes cut]")?.rsplit_once("… [")?;
        Some((kept, bytes.parse().ok()?))
    };
    split().unwrap_or((text, 0))
}

/// Truncates `value` to `budget` bytes and subtracts its size. Returns whether it was truncated.
fn truncate(value: &mut Value, budget: &mut usize) -> bool {
    *budget = budget.saturating_sub(ITEM_BYTES);
    match value {
        Value::Text(text) if text.len() > *budget => {
            let kept = text.floor_char_boundary(*budget);
            *text = text[..kept].to_owned() + &cut_marker(text.len() - kept);
            *budget = 0;
            true
        }
        Value::Text(text) => {
            *budget -= text.len();
            false
        }
        Value::List(items) => {
            let mut truncated = false;
            items.retain_mut(|item| {
                let keep = *budget > 0;
                truncated |= !keep || truncate(item, budget);
                keep
            });
            truncated
        }
        Value::Bool(_) | Value::Int(_) | Value::Float(_) => false,
    }
}

/// A line for each event.
pub(crate) fn json_lines(events: impl IntoIterator<Item = Event>) -> Vec<u8> {
    let mut lines = Vec::new();
    for event in events {
        EventRecord::from(event).write_line(&mut lines);
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::event::{EventName, Severity};

    fn event() -> Event {
        Event::new(EventName::GpuXid, DateTime::UNIX_EPOCH, Severity::Warn, "x")
    }

    #[test]
    fn a_line_reads_back_with_the_same_types() {
        let event = event()
            .with("whole", 2.0)
            .with("count", 2)
            .with("list", vec!["a\nb"])
            .with("flag", true);
        let record = EventRecord::from(event);
        let line = serde_json::to_string(&record).unwrap();
        assert_eq!(serde_json::from_str::<EventRecord>(&line).unwrap(), record);
        assert!(!record.attributes.contains_key(TRUNCATED));
    }

    #[test]
    fn oversized_values_are_cut_and_marked_and_small_ones_survive() {
        let huge = "é".repeat(1 << 20);
        let event = event()
            .with_all(["a", "b", "c", "d"].map(|key| (key, huge.as_str())))
            .with("list", vec![1; 1 << 20])
            .with("last", "kept");
        let record = EventRecord::from(event);
        assert!(serde_json::to_vec(&record).unwrap().len() < 256 << 10);
        assert!(matches!(&record.attributes["a"], Value::Text(a) if a.ends_with(" bytes cut]")));
        assert_eq!(record.attributes["last"], "kept".into());
        assert_eq!(record.attributes[TRUNCATED], true.into());
    }
}
