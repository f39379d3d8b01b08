//! Follows one gdb session, and attaches each backtrace to the stop that it belongs to.

use super::console::{self, ConsoleLine};
use super::frame;
use super::mi::{MiFields, MiRecord};
use crate::client::records::report::StackFrame;
use crate::model::report::FindingKind;
use crate::parse::lines::scan;
use crate::parse::tools::builder::{ReportSet, Tool};
use crate::parse::tools::draft::{self, Draft, EntryKind, UNKNOWN_FUNCTION};

/// The limit for a frame with its wrapped lines, and for a console line that MI sends in pieces.
const MAX_JOINED_BYTES: usize = 16 << 10;
/// After a signal, this many lines are searched for its frame, since the program may print too.
const STOP_FRAME_TRIES: u8 = 4;
const CUDA_EXCEPTION: EntryKind = EntryKind::Finding(FindingKind::CudaException);

#[derive(Default)]
pub(super) struct GdbSession {
    pub rank: Option<u32>,
    /// The latest stop. It stays open until the next one, since its backtrace may follow.
    stop: Option<ProgramStop>,
    backtrace: Option<Backtrace>,
    /// The depth and text of a frame whose wrapped lines may follow. A stop's frame has no depth.
    pending_frame: Option<(Option<usize>, String)>,
    /// The unfinished console line in MI's `~` records.
    console_text: String,
}

/// The program stopped at a breakpoint, a signal or a CUDA exception.
struct ProgramStop {
    kind: EntryKind,
    draft: Draft,
    /// How many more lines are searched for the stop's frame.
    frame_tries: u8,
    /// MI announces a stop twice, as console text and as a record. This is the form that came
    /// first, until the duplicate arrives.
    announced_by: Option<Interface>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Interface {
    Console,
    Mi,
}

struct Backtrace {
    draft: Draft,
    /// A backtrace under a heading is from `thread apply all bt`, and always gets its own entry.
    has_heading: bool,
}

impl GdbSession {
    pub fn console_line(&mut self, text: &str, line: Option<ConsoleLine>, reports: &mut ReportSet) {
        if line.is_none() && self.join_wrapped_line(text) {
            return;
        }
        self.parse_pending_frame(reports);
        match line {
            Some(ConsoleLine::Frame(depth, text)) => self.set_pending_frame(Some(depth), text),
            Some(ConsoleLine::BreakpointHit(thread, frame)) => {
                let kind = EntryKind::Breakpoint;
                if self.start_stop(kind, "", thread, Interface::Console, reports) {
                    self.set_pending_frame(None, frame);
                }
            }
            Some(ConsoleLine::Signal(thread, name)) => self.signal(thread, name, false, reports),
            Some(ConsoleLine::FatalSignal(name)) => self.signal(None, name, true, reports),
            Some(ConsoleLine::CudaException(heading)) => {
                self.start_stop(CUDA_EXCEPTION, heading, None, Interface::Console, reports);
            }
            Some(ConsoleLine::CudaDetail(text)) => {
                if let Some(stop) = self.cuda_stop_without_frame() {
                    stop.draft.describe(text);
                }
            }
            Some(ConsoleLine::ThreadHeading(id)) => _ = self.start_backtrace(Some(id), reports),
            Some(ConsoleLine::CurrentThread(thread)) => {
                if let Some(stop) = &mut self.stop {
                    stop.draft.thread.get_or_insert(thread);
                }
            }
            Some(ConsoleLine::Exit(how)) => self.exit(how, reports),
            Some(ConsoleLine::Other) => _ = reports.of(Tool::Gdb),
            None => self.try_as_stop_frame(text),
        }
    }

    pub fn mi_record(&mut self, record: MiRecord<'_>, reports: &mut ReportSet) {
        if let MiRecord::Console(piece) = record {
            for part in piece.split_inclusive('\n') {
                append(&mut self.console_text, part);
                if part.ends_with('\n') {
                    let text = std::mem::take(&mut self.console_text);
                    self.console_line(text.trim_end(), console::parse(text.trim_end()), reports);
                }
            }
            return;
        }
        reports.of(Tool::Gdb);
        self.parse_pending_frame(reports);
        match record {
            MiRecord::Running => self.commit_stop(reports),
            MiRecord::Stopped(fields) => self.mi_stop(fields, reports),
            MiRecord::Stack(fields) => {
                let draft = self.start_backtrace(None, reports);
                for frame in fields.frames() {
                    draft.push_frame(frame);
                }
            }
            MiRecord::Console(_) | MiRecord::Other => {}
        }
    }

    pub fn close(mut self, reports: &mut ReportSet) {
        let ends_in_frame = match self
            .pending_frame
            .as_ref()
            .map(|(_, text)| frame::parse(text))
        {
            Some(Some((_, is_complete))) => !is_complete,
            Some(None) => self.backtrace.is_some() || self.stop.is_some(),
            None => false,
        };
        self.parse_pending_frame(reports);
        let is_backtrace_empty =
            matches!(&self.backtrace, Some(backtrace) if backtrace.draft.frames().is_empty());
        self.commit_backtrace(reports);
        let stop_lacks_frame = matches!(&self.stop, Some(stop) if stop.draft.stacks.is_empty());
        self.commit_stop(reports);
        if let Some(report) = reports.existing(Tool::Gdb) {
            // gdb prints no frame after the signal that terminates a program.
            report.details.truncated |= stop_lacks_frame && !report.details.run_failed;
            report.details.truncated |=
                ends_in_frame || is_backtrace_empty || !self.console_text.is_empty();
        }
    }

    fn signal(&mut self, thread: Option<u32>, name: &str, is_fatal: bool, reports: &mut ReportSet) {
        reports.of(Tool::Gdb).details.run_failed |= is_fatal;
        // A program that is continued after a signal dies of it, and gdb names the signal again.
        let is_repeat =
            is_fatal && matches!(&self.stop, Some(stop) if stop.draft.heading() == name);
        if name.starts_with("CUDA_")
            && let Some(stop) = self.cuda_stop_without_frame()
        {
            stop.draft.describe(name);
            stop.draft.thread = thread;
        } else if !is_repeat {
            self.start_stop(signal_kind(name), name, thread, Interface::Console, reports);
        }
    }

    fn mi_stop(&mut self, fields: MiFields<'_>, reports: &mut ReportSet) {
        let reason = fields.get("reason").unwrap_or_default();
        let (kind, heading) = match (reason.as_str(), fields.get("signal-name")) {
            ("breakpoint-hit", _) => (EntryKind::Breakpoint, String::new()),
            ("signal-received", Some(name)) => match fields.get("signal-meaning") {
                Some(meaning) => (signal_kind(&name), format!("{name}, {meaning}")),
                None => (signal_kind(&name), name),
            },
            (how, _) if how.starts_with("exited") => {
                reports.of(Tool::Gdb).details.run_failed |= how == "exited-signalled";
                return self.exit("", reports);
            }
            _ => return,
        };
        self.start_stop(kind, &heading, None, Interface::Mi, reports);
        if let Some(stop) = &mut self.stop {
            stop.draft.thread = fields.get("thread-id").and_then(|id| id.parse().ok());
            if let Some(frame) = fields.frames().into_iter().next() {
                stop.draft.stacks.clear();
                stop.draft.push_frame(frame);
                stop.frame_tries = 0;
            }
        }
    }

    fn exit(&mut self, how: &str, reports: &mut ReportSet) {
        self.commit_stop(reports);
        let report = reports.of(Tool::Gdb);
        report.end_run((0, None), None);
        if how.starts_with("exited with code") {
            report.note(&format!("The program {how}"));
        }
    }

    /// Returns false, and starts nothing, if this is the second announcement of the open stop.
    fn start_stop(
        &mut self,
        kind: EntryKind,
        heading: &str,
        thread: Option<u32>,
        interface: Interface,
        reports: &mut ReportSet,
    ) -> bool {
        if let Some(stop) = &mut self.stop
            && stop.kind == kind
            && stop.announced_by.take_if(|by| *by != interface).is_some()
        {
            return false;
        }
        self.commit_stop(reports);
        let mut draft = Draft::new(heading, self.rank);
        draft.thread = thread;
        let is_breakpoint = kind == EntryKind::Breakpoint;
        self.stop = Some(ProgramStop {
            kind,
            draft,
            frame_tries: if is_breakpoint { 0 } else { STOP_FRAME_TRIES },
            announced_by: Some(interface),
        });
        true
    }

    fn cuda_stop_without_frame(&mut self) -> Option<&mut ProgramStop> {
        let stop = self.stop.as_mut()?;
        let has_frame = !stop.draft.stacks.is_empty() || self.backtrace.is_some();
        (stop.kind == CUDA_EXCEPTION && !has_frame).then_some(stop)
    }

    fn try_as_stop_frame(&mut self, text: &str) {
        let is_source_line = scan::split_digits(text).1.starts_with('\t');
        if let Some(stop) = &mut self.stop
            && stop.frame_tries > 0
            && !(text.is_empty() || text.starts_with('[') || is_source_line)
        {
            stop.frame_tries -= 1;
            if text.starts_with("0x") || text.contains(" (") {
                self.set_pending_frame(None, text);
            }
        }
    }

    fn set_pending_frame(&mut self, depth: Option<usize>, text: &str) {
        let text = &text[..text.floor_char_boundary(MAX_JOINED_BYTES)];
        self.pending_frame = Some((depth, text.to_owned()));
    }

    /// Appends `text` to the pending frame if it continues that frame. gdb indents the lines that
    /// it wraps, while a terminal breaks a long function name anywhere, without indentation.
    fn join_wrapped_line(&mut self, text: &str) -> bool {
        let frame = match &mut self.pending_frame {
            Some((_, frame)) if frame.len() < MAX_JOINED_BYTES => frame,
            _ => return false,
        };
        if text.starts_with([' ', '\t']) {
            append(frame, " ");
        } else if text.is_empty() || !frame.trim_start().starts_with("0x") || frame.contains(" (") {
            return false;
        }
        append(frame, text.trim_start());
        true
    }

    fn parse_pending_frame(&mut self, reports: &mut ReportSet) {
        let Some((depth, text)) = self.pending_frame.take() else {
            return;
        };
        match (depth, frame::parse(&text), &mut self.stop) {
            (Some(depth), Some((frame, _)), _) => self.push_frame(depth, frame, reports),
            // A placeholder keeps the numbering, so that one bad frame does not end the backtrace.
            (Some(depth @ 1..), None, _) => {
                self.push_frame(depth, draft::frame("", None, None, None), reports)
            }
            (None, Some((frame, _)), Some(stop)) => {
                let has_location = frame.file.is_some() || frame.address.is_some();
                if has_location || stop.kind == EntryKind::Breakpoint {
                    stop.draft.push_frame(frame);
                    stop.frame_tries = 0;
                }
            }
            _ => {}
        }
    }

    fn push_frame(&mut self, depth: usize, frame: StackFrame, reports: &mut ReportSet) {
        match &mut self.backtrace {
            Some(backtrace) if backtrace.draft.depth() == depth => {
                backtrace.draft.push_frame(frame)
            }
            _ if depth == 0 => self.start_backtrace(None, reports).push_frame(frame),
            // A frame with any other number is the output of `up`, `down` or `frame`.
            _ => {}
        }
    }

    fn start_backtrace(&mut self, thread: Option<u32>, reports: &mut ReportSet) -> &mut Draft {
        self.commit_backtrace(reports);
        let mut draft = Draft::new("", self.rank);
        draft.thread = thread;
        let has_heading = thread.is_some();
        let backtrace = self.backtrace.insert(Backtrace { draft, has_heading });
        &mut backtrace.draft
    }

    fn commit_backtrace(&mut self, reports: &mut ReportSet) {
        let backtrace = match self.backtrace.take() {
            Some(backtrace) if !backtrace.draft.frames().is_empty() => backtrace,
            _ => return,
        };
        let stop = self.stop.as_mut().filter(|stop| backtrace.belongs_to(stop));
        let needs_own_entry = backtrace.has_heading || stop.is_none();
        if let Some(stop) = stop
            && stop.draft.frames().len() < backtrace.draft.frames().len()
        {
            stop.draft.copy_stacks_from(&backtrace.draft);
            stop.frame_tries = 0;
        }
        if needs_own_entry {
            reports.of(Tool::Gdb).add(EntryKind::Stack, backtrace.draft);
        }
    }

    fn commit_stop(&mut self, reports: &mut ReportSet) {
        self.commit_backtrace(reports);
        let Some(mut stop) = self.stop.take() else {
            return;
        };
        if stop.kind == EntryKind::Breakpoint {
            let Some(frame) = stop.draft.frames().first() else {
                return;
            };
            stop.draft.description = breakpoint_location(frame);
        }
        reports.of(Tool::Gdb).add(stop.kind, stop.draft);
    }
}

impl Backtrace {
    /// Whether this starts where the program stopped, and is not known to be another thread's.
    fn belongs_to(&self, stop: &ProgramStop) -> bool {
        let threads = stop.draft.thread.zip(self.draft.thread);
        let is_at_stop = match (stop.draft.frames(), self.draft.frames()) {
            ([stopped, ..], [top, ..]) => {
                stopped.function == top.function && stopped.line == top.line
            }
            _ => threads.is_some() || !self.has_heading,
        };
        is_at_stop && threads.is_none_or(|(stopped, listed)| stopped == listed)
    }
}

fn signal_kind(name: &str) -> EntryKind {
    match name.starts_with("CUDA_") {
        true => CUDA_EXCEPTION,
        false => EntryKind::Finding(FindingKind::Signal),
    }
}

/// The frame's location in the syntax of gdb's `break` command.
fn breakpoint_location(frame: &StackFrame) -> String {
    match (&frame.file, frame.line, frame.address) {
        (Some(file), Some(line), _) => format!("{file}:{line}"),
        (.., Some(address)) if frame.function == UNKNOWN_FUNCTION => format!("*{address:#x}"),
        _ => frame.function.clone(),
    }
}

fn append(text: &mut String, piece: &str) {
    let space_left = MAX_JOINED_BYTES.saturating_sub(text.len());
    text.push_str(&piece[..piece.floor_char_boundary(space_left)]);
}
