//! The text output of ASan, LSan, MSan, TSan and UBSan, from gcc and clang.

mod classify;
mod frame;

use super::builder::{ReportSet, Tool};
use super::draft::{self, Draft};
use super::per_writer::{PerWriter, WriterId};
use crate::client::records::report::StackFrame;
use crate::parse::lines::{Line, scan};

/// Lines that are added to the description. Other lines may be the program's, and are dropped.
const DESCRIPTIONS: [&str; 11] = [
    "READ of size ",
    "WRITE of size ",
    "Read of size ",
    "Write of size ",
    "Atomic read of size ",
    "Atomic write of size ",
    "Previous ",
    "Memory access at offset ",
    "The signal is caused by ",
    "Cycle in lock order graph",
    "Location is ",
];
/// Lines that only label the next stack.
const LABELS: [&str; 9] = [
    "freed by thread ",
    "previously allocated by thread ",
    "allocated by thread ",
    "Uninitialized value was ",
    "Memory was marked as ",
    "Thread T",
    "Mutex M",
    "As if synchronized via ",
    "and previously ",
];
const FATAL_MESSAGES: [&str; 3] = ["CHECK failed", " CHECK failed", " has encountered a fatal"];
const TSAN_SEPARATOR: &str = "==================";

#[derive(Default)]
pub(super) struct SanitizerParser {
    errors: PerWriter<PartialError>,
    /// LSan prints the same heading alone and inside ASan. Only its summary names ASan.
    leaks_belong_to_asan: bool,
}

/// An error whose heading has been read, and whose last line has not.
struct PartialError {
    tool: Tool,
    /// `None` between LSan's heading and its first leak.
    draft: Option<Draft>,
    /// The location in UBSan's heading, which is used if no stack follows.
    location: Option<StackFrame>,
}

impl SanitizerParser {
    pub fn line(&mut self, line: Line<'_>, reports: &mut ReportSet) -> bool {
        let id = (line.writer, None);
        if let Some(error) = undefined_behavior(line) {
            self.open(id, error, reports);
            return true;
        }
        if line.text.contains("Sanitizer") && self.line_with_tool_name(line, reports) {
            return true;
        }
        let Some(error) = self.errors.get(id) else {
            return false;
        };
        let is_last = match error.tool {
            Tool::UndefinedBehavior => false,
            Tool::Thread if line.text.trim_start() == TSAN_SEPARATOR => true,
            _ => line.text.ends_with("==ABORTING"),
        };
        if !is_last {
            return error.line(line, reports);
        }
        // With `print_summary=0`, only this line marks the end.
        reports.of(error.tool).end_run(id, None);
        self.close(id, reports);
        true
    }

    pub fn finish(self, reports: &mut ReportSet) {
        for mut error in self.errors.into_states() {
            error.commit(reports);
        }
        if self.leaks_belong_to_asan {
            reports.merge(Tool::Leak, Tool::Address);
        }
    }

    /// Reads a heading, a summary, or a message about the sanitizer itself.
    fn line_with_tool_name(&mut self, line: Line<'_>, reports: &mut ReportSet) -> bool {
        let id = (line.writer, None);
        let Some((before, tool, rest)) = split_at_tool_name(line.text) else {
            return false;
        };
        let message = rest.strip_prefix(": ").unwrap_or(rest);
        // A script's `grep "ERROR: AddressSanitizer"` lacks the `==PID==` before it.
        let is_error = before.ends_with("==ERROR: ") || before.ends_with("== ERROR: ");
        let is_warning = before.ends_with("WARNING: ");
        let is_fatal =
            before.ends_with("FATAL: ") || scan::starts_with_any(message, &FATAL_MESSAGES);
        let is_heading = is_error && rest.starts_with(": ")
            || is_warning && scan::contains_any(rest, &["(pid=", ": use-of-"]);
        if before.ends_with("SUMMARY: ") {
            self.summary(line, tool, message, reports);
        } else if is_heading {
            let is_leak_list = message.starts_with("detected memory leaks");
            let draft = (!is_leak_list).then(|| new_draft(message, line.rank));
            let error = PartialError {
                tool,
                draft,
                location: None,
            };
            self.open(id, error, reports);
            reports.of(tool).start_run(id);
        } else if let Some(count) = message.strip_prefix("reported ").and_then(scan::number) {
            reports.of(tool).count_errors(count);
        } else if is_error || is_fatal {
            reports.of(tool).fail(&line.text[before.len()..]);
        } else if is_warning {
            reports.of(tool).note(&line.text[before.len()..]);
        } else if rest == ":DEADLYSIGNAL" {
            reports.of(tool);
        } else {
            return false;
        }
        true
    }

    fn summary(&mut self, line: Line<'_>, named: Tool, message: &str, reports: &mut ReportSet) {
        let id = (line.writer, None);
        let is_leak = message.contains(" leaked in ");
        self.leaks_belong_to_asan |= is_leak && named == Tool::Address;
        let tool = if is_leak { Tool::Leak } else { named };
        let had_heading = self.close(id, reports) == Some(tool);
        let report = reports.of(tool);
        if !report.end_run(id, None) && !had_heading {
            // The log starts after the heading, for example because it came from `tail`.
            let mut draft = Draft::new(message, line.rank);
            draft.size = scan::number(message).filter(|_| is_leak);
            report.details.truncated = true;
            report.add(classify::kind_of(tool, &draft), draft);
        }
    }

    fn open(&mut self, id: WriterId, error: PartialError, reports: &mut ReportSet) {
        if let Some(interrupted) = self.close(id, reports)
            && interrupted != Tool::UndefinedBehavior
        {
            let note = "A report begins inside another, so a stack may be missing or mixed.";
            reports.of(interrupted).note(note);
        }
        reports.of(error.tool);
        self.errors.insert(id, error, |mut old| old.commit(reports));
    }

    /// Commits the writer's open error, if it has one, and returns that error's tool.
    fn close(&mut self, id: WriterId, reports: &mut ReportSet) -> Option<Tool> {
        let mut error = self.errors.remove(id)?;
        error.commit(reports);
        Some(error.tool)
    }
}

impl PartialError {
    fn line(&mut self, line: Line<'_>, reports: &mut ReportSet) -> bool {
        const LEAKS: [&str; 2] = ["Direct leak of ", "Indirect leak of "];
        if self.tool == Tool::Leak
            && let Some(heading) = scan::from_first(line.text, &LEAKS)
        {
            self.commit(reports);
            let draft = Draft::new(heading.trim_end_matches(" allocated from:"), line.rank);
            self.draft.insert(draft).size = scan::number_after(heading, " of ");
            return true;
        }
        let Some(draft) = &mut self.draft else {
            return false;
        };
        // UBSan prints one stack and may print no last line, so a second `#0` is another tool's.
        let has_one_stack = self.location.is_some();
        if has_one_stack && line.unterminated && frame::is_unfinished(line.text) {
            reports.of(self.tool).details.truncated = true;
        }
        for (depth, text) in scan::numbered_frames(line.text) {
            let is_next = depth == draft.depth() || depth == 0 && !has_one_stack;
            if is_next && let Some(frame) = frame::parse(text) {
                if depth == 0 {
                    draft.start_stack();
                }
                draft.push_frame(frame);
                return true;
            }
        }
        !has_one_stack && add_detail(draft, line.text)
    }

    fn commit(&mut self, reports: &mut ReportSet) {
        let Some(mut draft) = self.draft.take() else {
            return;
        };
        if let Some(location) = self.location.take().filter(|_| draft.stacks.is_empty()) {
            draft.push_frame(location);
        }
        let kind = classify::kind_of(self.tool, &draft);
        reports.of(self.tool).add(kind, draft);
    }
}

/// Returns whether `text` is one of the sanitizer's lines of detail.
fn add_detail(draft: &mut Draft, text: &str) -> bool {
    if let Some(position) = scan::after(text, " is located ") {
        let sentence = format!("The address is located {position}");
        draft.describe(&sentence);
        draft.label(&sentence);
    } else if let Some(detail) = scan::from_first(text, &DESCRIPTIONS) {
        if detail.contains(" of size ") && !detail.starts_with("Location") {
            draft.size = draft.size.or(scan::number_after(detail, " of size "));
            draft.address = draft.address.or(scan::hex_after(detail, &[" at "]));
        } else if detail.starts_with("Previous ") {
            return false;
        }
        draft.describe(detail.trim_end_matches(':'));
        draft.label(detail);
    } else if let Some(label) = scan::from_first(text, &LABELS) {
        draft.label(label);
    } else {
        return false;
    }
    true
}

fn new_draft(message: &str, rank: Option<u32>) -> Draft {
    let registers = scan::from_first(message, &[" at pc ", " (pc ", " (pid="]).unwrap_or_default();
    let heading = &message[..message.len() - registers.len()];
    let mut draft = Draft::new(heading.trim_end_matches(':'), rank);
    draft.address = scan::hex_after(heading, &[" address ", " on ", "-ed: "]);
    draft.thread = scan::thread_id(heading).or_else(|| scan::number_after(registers, " T"));
    draft
}

/// Parses `FILE:LINE:COLUMN: runtime error: ...`. Go's panics have these words but no location.
fn undefined_behavior(line: Line<'_>) -> Option<PartialError> {
    const MARKER: &str = ": runtime error: ";
    let message = scan::after(line.text, MARKER)?;
    let before = &line.text[..line.text.len() - message.len() - MARKER.len()];
    // An absolute path may contain spaces. Otherwise, text before a space is the program's output.
    let location = match before.trim_start() {
        path if path.starts_with('/') => path,
        mixed => mixed.rsplit(' ').next()?,
    };
    let (file, number) = match scan::file_and_line(location) {
        Some((file, number)) => (Some(file), Some(number)),
        None if location == "<unknown>" => (None, None),
        None => (Some(location.strip_prefix('(')?.strip_suffix(')')?), None),
    };
    let mut draft = Draft::new(&format!("{location}: {message}"), line.rank);
    draft.dedup_key = draft::shortened(location);
    Some(PartialError {
        tool: Tool::UndefinedBehavior,
        draft: Some(draft),
        location: Some(draft::frame("", file, number, None)),
    })
}

/// The text before a sanitizer's name, the sanitizer, and the text after the name.
fn split_at_tool_name(text: &str) -> Option<(&str, Tool, &str)> {
    const NAMES: [(&str, Tool); 6] = [
        ("HWAddress", Tool::Address),
        ("Address", Tool::Address),
        ("Leak", Tool::Leak),
        ("Memory", Tool::Memory),
        ("Thread", Tool::Thread),
        ("UndefinedBehavior", Tool::UndefinedBehavior),
    ];
    text.match_indices("Sanitizer").find_map(|(at, word)| {
        let named = |&(name, tool): &(&str, Tool)| Some((text[..at].strip_suffix(name)?, tool));
        let (before, tool) = NAMES.iter().find_map(named)?;
        Some((before, tool, &text[at + word.len()..]))
    })
}
