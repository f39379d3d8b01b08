//! Finds Xids and OOM kills in the kernel's log, in any of its formats.

mod framing;
mod nvrm;
mod oom;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::model::fault::KernelRecord;
use crate::parse::lines::plain_text;

/// The kernel's own records are at most 2 KiB. The rest of a longer line is ignored.
pub(crate) const MAX_LINE_BYTES: usize = 8192;

/// Parses the log line by line, and keeps the state of records that span several lines.
#[derive(Debug, Default)]
pub(crate) struct KernelParser {
    driver: nvrm::NvrmParser,
    oom_report: oom::OomReportParser,
    killer_lines: u64,
}

impl KernelParser {
    /// The record that this line completes, if any.
    pub fn line(&mut self, line: &[u8]) -> Option<KernelRecord> {
        let line = &line[..line.len().min(MAX_LINE_BYTES)];
        if !has_keyword(line) {
            return None;
        }
        let line = plain_text(line);
        let message = framing::kernel_message(&line)?;
        if let Some(text) = message.strip_prefix("NVRM:") {
            return self.driver.read(text.trim_start());
        }
        let line = oom::OomLine::parse(message)?;
        self.killer_lines += 1;
        self.oom_report.read(line).map(KernelRecord::OomKill)
    }

    /// The number of OOM killer lines read so far. Do not call [`settle`](Self::settle) while this
    /// number is still growing.
    pub fn killer_lines(&self) -> u64 {
        self.killer_lines
    }

    /// Ends the current OOM report, so that its details are not attached to a later kill.
    pub fn settle(&mut self) -> Option<KernelRecord> {
        self.oom_report.settle().map(KernelRecord::OomKill)
    }
}

/// A quick filter, so that nearly every line of a busy log is skipped without decoding.
fn has_keyword(line: &[u8]) -> bool {
    static KEYWORDS: LazyLock<[Finder; 5]> =
        LazyLock::new(|| ["NVRM", "oom", "OOM", "Killed", "killed"].map(Finder::new));
    KEYWORDS.iter().any(|word| word.find(line).is_some())
}
