//! compute-sanitizer's default output, in which every line has a prefix of nine `=`.

use super::classify::{fill_address_and_size, kind_of};
use super::frame;
use crate::model::report::FindingKind;
use crate::parse::lines::{Line, scan};
use crate::parse::tools::builder::{ReportSet, Tool};
use crate::parse::tools::draft::{self, Draft, EntryKind};
use crate::parse::tools::per_writer::{PerWriter, WriterId};

const PREFIX: &str = "=========";
const BANNERS: [&str; 2] = ["COMPUTE-SANITIZER", "CUDA-MEMCHECK"];
/// Lines of detail are indented by four spaces, and some headings by one.
const DETAIL_INDENT: &str = "   ";
const INTERNAL_ERROR: &str = "Internal Sanitizer Error";
const MAX_PREFIX_BYTES: usize = 64;

#[derive(Default)]
pub(in crate::parse::tools) struct ComputeParser {
    drafts: PerWriter<Draft>,
    /// The value of `--prefix`, as seen before the banner.
    custom_prefix: Option<String>,
}

impl ComputeParser {
    pub fn line(&mut self, line: Line<'_>, reports: &mut ReportSet) -> bool {
        let Some(body) = self.after_prefix(line.text) else {
            return false;
        };
        let id = (line.writer, None);
        let text = body.trim_start();
        if body.starts_with(DETAIL_INDENT) {
            if let Some(draft) = self.drafts.get(id) {
                add_detail(draft, text);
            }
            return true;
        }
        if let Some(previous) = self.drafts.remove(id) {
            commit(previous, reports);
        }
        if BANNERS.contains(&text) {
            reports.of(Tool::Compute).start_run(id);
        } else if text.contains(" SUMMARY: ") {
            read_summary(text, id, reports);
        } else if !text.is_empty() {
            let draft = new_draft(text, line.rank);
            if kind_of(&draft).is_some() {
                reports.of(Tool::Compute).continue_run(id);
            }
            self.drafts.insert(id, draft, |old| commit(old, reports));
        }
        true
    }

    pub fn finish(self, reports: &mut ReportSet) {
        for draft in self.drafts.into_states() {
            commit(draft, reports);
        }
    }

    fn after_prefix<'a>(&mut self, line: &'a str) -> Option<&'a str> {
        if let Some(rest) = scan::after(line, PREFIX) {
            // Horizontal rules and pytest's headings start the same way, but also end with `=`.
            return scan::after_space(rest.trim_start_matches('='))
                .filter(|_| !rest.ends_with('='));
        }
        if let Some(prefix) = line.strip_suffix(" COMPUTE-SANITIZER").map(str::trim) {
            // A script's "Running COMPUTE-SANITIZER" is not the banner.
            let is_words = prefix.chars().all(|c| c.is_alphabetic() || c == ' ');
            if !is_words && prefix.len() <= MAX_PREFIX_BYTES {
                self.custom_prefix = Some(prefix.to_owned());
            }
            return None;
        }
        scan::after_space(scan::after(line, self.custom_prefix.as_deref()?)?)
    }
}

fn new_draft(heading: &str, rank: Option<u32>) -> Draft {
    let mut draft = Draft::new(heading, rank);
    if let Some(access) = scan::after(heading, "Race reported between ") {
        add_access(&mut draft, access);
    } else if heading.starts_with("Deadlock detected") {
        // `... barrier address: 0x0 at LOCATION`
        let access = scan::after(heading, "address: ").unwrap_or_default();
        add_access(&mut draft, access);
    }
    draft
}

fn add_detail(draft: &mut Draft, text: &str) {
    if let Some(location) = scan::strip_any_prefix(text, &["at ", "Host Frame:", "Device Frame:"]) {
        // The host frames of the launch follow the device frames, as their callers.
        draft.push_frame(frame::parse(location));
    } else if let Some(module) = text.strip_prefix("in ") {
        if let Some(frame) = draft.last_frame() {
            frame.file.get_or_insert_with(|| draft::shortened(module));
        }
    } else if !text.starts_with("Saved host backtrace") {
        draft.describe(text);
        let access = text.strip_prefix("and ").unwrap_or(text);
        if scan::starts_with_any(access, &["Read ", "Write ", "Atomic "]) {
            add_access(draft, access);
        }
    }
}

/// Adds a stack for `Read access at LOCATION [3 hazards]` or `Write Thread (0,0,0) at LOCATION`.
fn add_access(draft: &mut Draft, access: &str) {
    if let Some(rest) = scan::after(access, " at ") {
        let location = match rest.rsplit_once(" [") {
            Some((location, count)) if count.contains(" hazard") => location,
            _ => rest,
        };
        draft.start_stack();
        draft.push_frame(frame::parse(location));
    }
}

fn read_summary(text: &str, id: WriterId, reports: &mut ReportSet) {
    let Some(count) = scan::number_after::<u64>(text, " SUMMARY: ") else {
        return;
    };
    if text.starts_with("ERROR ") {
        let report = reports.of(Tool::Compute);
        if text.contains(" not printed") {
            return report.count_not_printed(count);
        }
        report.count_errors(count);
        report.end_run(id, None);
    } else if text.starts_with("RACECHECK ") {
        // `7 hazards displayed (6 errors, 1 warning)`
        let errors = scan::number_after::<u64>(text, "(");
        let total = match (errors, scan::number_after(text, ", ")) {
            (Some(errors), Some(warnings)) => errors.saturating_add(warnings),
            _ => count,
        };
        let report = reports.of(Tool::Compute);
        report.count_errors(total);
        report.count_not_printed(total.saturating_sub(count));
        report.end_run(id, None);
    }
}

fn commit(mut draft: Draft, reports: &mut ReportSet) {
    fill_address_and_size(&mut draft);
    let heading = draft.heading();
    let fallback = (!draft.stacks.is_empty()).then_some(EntryKind::Finding(FindingKind::Other));
    if let Some(kind) = kind_of(&draft).or(fallback)
        && !heading.starts_with(INTERNAL_ERROR)
    {
        reports.of(Tool::Compute).add(kind, draft);
    } else if let Some(report) = reports.existing(Tool::Compute) {
        // Keep only the tool's known messages about the run. Other text may be the program's.
        if scan::starts_with_any(heading, &["Error: ", "Fatal", INTERNAL_ERROR]) {
            report.fail(heading);
        } else if scan::starts_with_any(heading, &["Warning: ", "Target application "]) {
            report.note(heading);
        }
    }
}
