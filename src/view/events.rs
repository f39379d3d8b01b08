//! An event as `vramscope events` prints it.

use std::fmt::Write;

use super::names::workload_name;
use crate::model::event::{EventRecord, Severity, Value};
use crate::model::text;

/// The attributes that are printed below an event's line, with their headings.
const DETAILS: [(&str, &str); 8] = [
    ("vramscope.xid.message", "kernel"),
    ("vramscope.fault.message", "kernel"),
    ("exception.message", "message"),
    ("vramscope.debug.description", "message"),
    ("code.stacktrace", "stack"),
    ("vramscope.debug.related_stacks", "related"),
    ("vramscope.job.holders", "holders"),
    ("vramscope.advice", "advice"),
];

/// One line, and indented lines with the details. It holds no control character but line feeds.
pub(crate) fn readable(event: &EventRecord) -> String {
    let severity = match event.severity {
        Severity::Info => "info",
        Severity::Warn => "warn",
        Severity::Error => "error",
    };
    let time = event
        .time
        .to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
    let name = event.event_name.trim_start_matches("vramscope.");
    let sender = workload_name(&event.workload())
        .or_else(|| Some(format!("user {}", event.text("user.id")?)))
        .or_else(|| event.text("client.address").map(str::to_owned))
        .filter(|sender| !event.body.contains(sender))
        .map_or_else(String::new, |sender| format!("[{sender}] "));
    let line = format!("{time} {severity:5} {name:13} {sender}{}", event.body);
    let mut lines = text::one_line(&line, line.len()) + "\n";
    for (attribute, mut heading) in DETAILS {
        let texts = match event.attributes.get(attribute) {
            Some(Value::List(items)) => items.as_slice(),
            value => value.map(std::slice::from_ref).unwrap_or_default(),
        };
        let texts = texts.iter().filter_map(|value| match value {
            // The body of a report's entry ends with a description of one line.
            Value::Text(text) if !event.body.ends_with(text.trim()) => Some(text),
            _ => None,
        });
        for line in texts.flat_map(|text| text.lines()) {
            let line = format!("    {heading:8} {}", line.replace(char::is_control, " "));
            let _ = writeln!(lines, "{}", line.trim_end());
            heading = "";
        }
    }
    lines
}

/// The event's line of standard output, safe to print on a terminal.
pub(crate) fn json_line(event: &EventRecord) -> serde_json::Result<String> {
    Ok(text::json_for_terminal(&serde_json::to_string(event)?) + "\n")
}
