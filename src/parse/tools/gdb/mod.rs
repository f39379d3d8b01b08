//! gdb and cuda-gdb: backtraces, signals and breakpoint hits, from the console or from MI.

mod console;
mod frame;
mod mi;
mod session;

use session::GdbSession;

use super::builder::{ReportSet, Tool};
use super::per_writer::PerWriter;
use crate::parse::lines::{Line, scan};

const PROMPTS: [&str; 2] = ["(gdb) ", "(cuda-gdb) "];

#[derive(Default)]
pub(super) struct GdbParser {
    sessions: PerWriter<GdbSession>,
}

impl GdbParser {
    pub fn line(&mut self, line: Line<'_>, reports: &mut ReportSet) {
        let id = (line.writer, None);
        let mut text = line.text;
        while let Some(rest) = scan::strip_any_prefix(text, &PROMPTS) {
            text = rest;
        }
        let record = mi::parse(text);
        let parsed = console::parse(text).filter(|_| record.is_none());
        let on_evict = |oldest: GdbSession| oldest.close(reports);
        let session = match self.sessions.get(id) {
            Some(session) => session,
            None if record.is_none() && parsed.is_none() => return,
            None => self.sessions.insert(id, GdbSession::default(), on_evict),
        };
        session.rank = line.rank;
        match record {
            Some(record) => session.mi_record(record, reports),
            None => session.console_line(text, parsed, reports),
        }
        if line.unterminated
            && is_truncated(text, parsed.is_some())
            && let Some(report) = reports.existing(Tool::Gdb)
        {
            report.details.truncated = true;
        }
    }

    pub fn finish(self, reports: &mut ReportSet) {
        for session in self.sessions.into_states() {
            session.close(reports);
        }
    }
}

/// Whether the last line of a log is a partial line from gdb, rather than a complete line that
/// lacks only its line ending.
fn is_truncated(text: &str, is_parsed: bool) -> bool {
    match text.bytes().next() {
        Some(b'[') => !text.contains(']'),
        Some(b'~' | b'*' | b'^' | b'=') => text.contains('"') && !text.ends_with(['"', '}', ']']),
        _ => {
            !is_parsed && scan::starts_with_any(text, &["#", "Thread ", "Program ", "Breakpoint "])
        }
    }
}
