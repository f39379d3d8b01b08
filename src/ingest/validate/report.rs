//! Limits on reports, which keep their events about as small in memory as their JSON.

use std::fmt::Display;

use super::field::invalid;
use crate::ingest::refusal::Refusal;
use crate::ingest::size::MaxValues;
use crate::model::report::DetailedReport;
use crate::model::text;

/// 16 MiB of stack frames stay below both limits.
pub(crate) const VALUES: MaxValues = MaxValues {
    in_all: 1_600_000,
    containers: 350_000,
};
/// A report is one event, and each of its entries another.
pub(crate) const MAX_EVENTS_PER_REQUEST: usize = 10_000;
/// Every event repeats the session id and the tool's name.
pub(crate) const MAX_SESSION_ID_BYTES: usize = 256;
/// For a custom tool, and for the kind of a finding.
const MAX_NAME_BYTES: usize = 64;
/// For an entry's thread ids and its ranks, which grow 16-fold as attributes.
const MAX_LISTED_NUMBERS: usize = 1024;

pub(crate) fn request(reports: &[DetailedReport]) -> Result<(), Refusal> {
    let events: usize = reports.iter().map(DetailedReport::event_count).sum();
    if events > MAX_EVENTS_PER_REQUEST {
        return Err(Refusal::TooLarge(format!(
            "the request holds {events} reports and entries, and the limit is {MAX_EVENTS_PER_REQUEST}"
        )));
    }
    for (index, report) in reports.iter().enumerate() {
        check(report).map_err(|refusal| refusal.in_record(index, reports.len()))?;
    }
    Ok(())
}

pub(crate) fn check(detailed: &DetailedReport) -> Result<(), Refusal> {
    let DetailedReport { report, details } = detailed;
    if report.session_id.len() > MAX_SESSION_ID_BYTES {
        let length = format!("{} bytes long", report.session_id.len());
        return invalid(
            "session_id",
            length,
            format!("the limit is {MAX_SESSION_ID_BYTES}"),
        );
    }
    check_name("tool", detailed.tool_name())?;
    for error in &report.thread_errors {
        check_numbers("thread_errors[].thread_ids", &error.thread_ids)?;
    }
    for finding in &details.findings {
        check_name("details.findings[].kind", &finding.kind)?;
        check_repeats("findings", finding.count, &finding.ranks)?;
    }
    for (list, extras, entries) in [
        (
            "memory_errors",
            &details.memory_errors,
            report.memory_errors.len(),
        ),
        (
            "thread_errors",
            &details.thread_errors,
            report.thread_errors.len(),
        ),
        (
            "stack_traces",
            &details.stack_traces,
            report.stack_traces.len(),
        ),
    ] {
        if extras.len() > entries {
            let (field, length) = (format!("details.{list}"), format!("{} long", extras.len()));
            return invalid(field, length, format!("{list} is {entries} long"));
        }
        for extra in extras {
            check_repeats(list, extra.count, &extra.ranks)?;
        }
    }
    Ok(())
}

fn check_name(field: &str, name: &str) -> Result<(), Refusal> {
    if name.trim().is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        let rule = format!("a name is 1 to {MAX_NAME_BYTES} bytes without control characters");
        return invalid(
            field,
            format!("\"{}\"", text::one_line(name, MAX_NAME_BYTES)),
            rule,
        );
    }
    Ok(())
}

fn check_repeats(list: &str, count: u32, ranks: &[u32]) -> Result<(), Refusal> {
    if count == 0 {
        return invalid(
            format!("details.{list}[].count"),
            count,
            "an entry happened at least once",
        );
    }
    check_numbers(format_args!("details.{list}[].ranks"), ranks)
}

fn check_numbers(field: impl Display, numbers: &[u32]) -> Result<(), Refusal> {
    if numbers.len() > MAX_LISTED_NUMBERS {
        let length = format!("{} long", numbers.len());
        return invalid(field, length, format!("the limit is {MAX_LISTED_NUMBERS}"));
    }
    Ok(())
}
