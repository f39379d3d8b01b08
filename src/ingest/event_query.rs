//! The query of `GET /v1/events`.

use chrono::{DateTime, Utc};

use super::refusal::Refusal;
use crate::model::event::Severity;
use crate::model::event_list::EventQuery;
use crate::model::text;

pub(crate) fn event_query(query: &str, now: DateTime<Utc>) -> Result<EventQuery, Refusal> {
    let mut parsed = EventQuery::default();
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        let refuse = |rule: &str| {
            Refusal::BadRequest(format!("the query's {} {rule}", text::one_line(&name, 64)))
        };
        let is_repeated = match &*name {
            "since" => {
                let age = humantime::parse_duration(&value)
                    .map_err(|_| refuse("must be a duration with its unit, such as 10m or 1h"))?;
                let since = EventQuery::time_before(now, age);
                parsed.since.replace(since).is_some()
            }
            "after" => {
                let cursor = value
                    .parse()
                    .map_err(|_| refuse("must be an answer's cursor"))?;
                parsed.after.replace(cursor).is_some()
            }
            "limit" => {
                let limit = value
                    .parse()
                    .map_err(|_| refuse("must be a whole number"))?;
                parsed.limit.replace(limit).is_some()
            }
            "severity" => {
                let least = match &*value.to_lowercase() {
                    "info" => Severity::Info,
                    "warn" => Severity::Warn,
                    "error" => Severity::Error,
                    _ => return Err(refuse("must be info, warn or error")),
                };
                parsed.least_severity.replace(least).is_some()
            }
            _ => {
                return Err(refuse(
                    "is unknown: expected since, severity, limit or after",
                ));
            }
        };
        if is_repeated {
            return Err(refuse("is given twice"));
        }
    }
    Ok(parsed)
}
