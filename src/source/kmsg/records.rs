//! Assembles records from the log's bytes, which can arrive in parts.

use std::time::{Duration, Instant};

use crate::model::fault::KernelRecord;
use crate::parse::kernel::{KernelParser, MAX_LINE_BYTES};

/// How long to wait for the rest of a line or of an OOM report. Just under the reader's heartbeat,
/// so that the next heartbeat ends the wait.
const QUIET_TIMEOUT: Duration = Duration::from_millis(900);
/// How long to wait for the rest of an OOM report while other lines keep arriving. The dump between
/// `invoked oom-killer` and the kill is slow on a serial console.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct RecordAssembler {
    parser: KernelParser,
    unfinished: Vec<u8>,
    /// When bytes last arrived. `None` once the wait that followed them has timed out.
    last_bytes: Option<Instant>,
    last_oom_line: Option<Instant>,
}

impl RecordAssembler {
    pub fn read(&mut self, bytes: &[u8], now: Instant) -> Vec<KernelRecord> {
        self.last_bytes = Some(now);
        let mut records = self.flush_overdue(now);
        for (position, part) in bytes.split(|byte| b"\n\r".contains(byte)).enumerate() {
            if position > 0 {
                records.extend(self.end_line(now));
            }
            self.append(part);
        }
        records
    }

    pub fn end_line(&mut self, now: Instant) -> Option<KernelRecord> {
        let record = self.parse(now);
        self.unfinished.clear();
        record
    }

    /// Returns the records of an unfinished line or OOM report whose wait has timed out.
    pub fn flush_overdue(&mut self, now: Instant) -> Vec<KernelRecord> {
        let quiet = (self.last_bytes.take_if(|at| now - *at >= QUIET_TIMEOUT)).is_some();
        let mut records = Vec::from_iter(quiet.then(|| self.parse(now)).flatten());
        // Keep a line that gave no record, because the rest of it may still arrive.
        if !records.is_empty() {
            self.unfinished.clear();
        }
        let report_over = |at: &mut Instant| quiet || now - *at >= BUSY_TIMEOUT;
        if self.last_oom_line.take_if(report_over).is_some() {
            let unconfirmed = self.parser.settle();
            if unconfirmed.is_some() && quiet {
                self.unfinished.clear();
            }
            records.extend(unconfirmed);
        }
        records
    }

    /// Whether `flush_overdue` may have records later, even if no more bytes arrive.
    pub fn is_waiting(&self) -> bool {
        self.last_bytes.is_some() || self.last_oom_line.is_some()
    }

    fn parse(&mut self, now: Instant) -> Option<KernelRecord> {
        let before = self.parser.killer_lines();
        let record = self.parser.line(&self.unfinished);
        if self.parser.killer_lines() != before {
            self.last_oom_line = Some(now);
        }
        record
    }

    /// Leaves out NULs, which fill the start of a log that was truncated while its writer kept its
    /// position. Without NULs and the byte order mark, ASCII text in UTF-16 is readable too.
    fn append(&mut self, bytes: &[u8]) {
        let kept = bytes.iter().filter(|byte| !matches!(byte, 0 | 0xfe | 0xff));
        let free = MAX_LINE_BYTES - self.unfinished.len();
        self.unfinished.extend(kept.take(free));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const XID: &str =
        "[ 5.1] NVRM: Xid (PCI:0000:3b:00): 79, pid=12, name=a, GPU has fallen off the bus.";
    const CHOSEN: &str =
        "oom-kill:constraint=CONSTRAINT_NONE,global_oom,task_memcg=/a,task=b,pid=7,uid=0\n";

    fn whole(line: &str) -> Vec<KernelRecord> {
        vec![KernelParser::default().line(line.as_bytes()).unwrap()]
    }

    #[test]
    fn a_line_may_arrive_in_any_two_parts() {
        for line in ["\n", "\r\n", "\r"].map(|end| format!("{XID}{end}")) {
            for cut in 0..line.len() {
                let (head, tail) = line.as_bytes().split_at(cut);
                let mut records = RecordAssembler::default();
                let found = [head, tail].map(|part| records.read(part, Instant::now()));
                assert_eq!(found.concat(), whole(XID));
            }
        }
    }

    #[test]
    fn an_unterminated_line_is_parsed_once_and_never_with_a_partial_xid() {
        let (mut records, start) = (RecordAssembler::default(), Instant::now());
        let (head, tail) = XID.split_at(XID.find("9,").unwrap());
        records.read(head.as_bytes(), start);
        assert_eq!(records.flush_overdue(start + QUIET_TIMEOUT), []);
        records.read(tail.as_bytes(), start + QUIET_TIMEOUT);
        assert_eq!(records.flush_overdue(start + QUIET_TIMEOUT), []);
        assert_eq!(records.flush_overdue(start + QUIET_TIMEOUT * 2), whole(XID));
        assert_eq!(records.read(b"\n", start + QUIET_TIMEOUT * 3), []);
    }

    #[test]
    fn an_endless_line_takes_bounded_memory() {
        let mut records = RecordAssembler::default();
        assert_eq!(records.read(&vec![b'x'; 1 << 20], Instant::now()), []);
        assert_eq!(records.unfinished.len(), MAX_LINE_BYTES);
    }

    #[test]
    fn a_file_may_be_utf_16_or_start_with_a_byte_order_mark_or_nuls() {
        let marked = format!("\u{feff}{XID}\r\n");
        let utf16: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let sparse = format!("{}{XID}\n", "\0".repeat(2 * MAX_LINE_BYTES));
        let mut records = RecordAssembler::default();
        // Reading starts at the end of a file, so the byte order mark may never be seen.
        let unmarked = utf16[2..].to_vec();
        for file in [utf16, unmarked, marked.into_bytes(), sparse.into_bytes()] {
            assert_eq!(records.read(&file, Instant::now()), whole(XID));
            records.end_line(Instant::now());
        }
    }

    #[test]
    fn an_oom_report_without_its_kill_line_is_reported_even_in_a_busy_log() {
        let (mut records, start) = (RecordAssembler::default(), Instant::now());
        assert_eq!(records.read(CHOSEN.as_bytes(), start), []);
        let mut found = Vec::new();
        for tenth in 1..100 {
            let now = start + Duration::from_millis(100) * tenth;
            let read = records.read(b"eth0: link is up\n", now);
            found.extend(read.iter().map(|_| now - start));
        }
        assert_eq!(found, [BUSY_TIMEOUT]);
    }
}
