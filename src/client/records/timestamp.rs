//! Deserialises times as chrono does, with a clearer error. For a time without a zone, such as
//! Python's `datetime.now().isoformat()`, chrono says only "premature end of input".

use std::fmt;

use chrono::{DateTime, Utc};
use serde::de::{Deserialize, Deserializer, Error, Unexpected, Visitor};

pub(crate) fn required<'de, D: Deserializer<'de>>(from: D) -> Result<DateTime<Utc>, D::Error> {
    from.deserialize_str(TimestampVisitor)
}

#[cfg_attr(
    not(feature = "agent"),
    expect(dead_code, reason = "only the agent reads such records")
)]
pub(crate) fn optional<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<DateTime<Utc>>, D::Error> {
    #[derive(serde::Deserialize)]
    #[serde(transparent)]
    struct Timestamp(#[serde(deserialize_with = "required")] DateTime<Utc>);

    Ok(Option::deserialize(from)?.map(|Timestamp(time)| time))
}

struct TimestampVisitor;

impl Visitor<'_> for TimestampVisitor {
    type Value = DateTime<Utc>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an RFC 3339 time with a zone, such as 2026-01-02T03:04:05Z")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        const MAX_QUOTED_BYTES: usize = 64;
        let found = if text.len() <= MAX_QUOTED_BYTES {
            Unexpected::Str(text)
        } else {
            Unexpected::Other("long text")
        };
        text.parse().map_err(|_| E::invalid_value(found, &self))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use crate::client::records::memory::MemoryFragmentationSnapshot;

    fn read(timestamp: Value) -> serde_json::Result<MemoryFragmentationSnapshot> {
        from_value(
            json!({"timestamp": timestamp, "device_id": 0, "total_memory": 2, "free_memory": 1}),
        )
    }

    #[test]
    fn any_zone_is_read_as_the_same_instant() {
        for text in ["2026-01-02T03:04:05Z", "2026-01-02 05:04:05+02:00"] {
            let time = read(text.into()).unwrap().timestamp;
            assert_eq!(time.timestamp(), 1_767_323_045, "{text}");
        }
    }

    #[test]
    fn the_error_for_a_bad_time_shows_the_expected_format() {
        let long = "9".repeat(10_000);
        for wrong in [json!("2026-01-02T03:04:05.1"), json!(1.5), json!(long)] {
            let error = read(wrong).unwrap_err().to_string();
            assert!(error.contains("RFC 3339 time with a zone"), "{error}");
            assert!(error.len() < 200, "{error}");
        }
    }
}
