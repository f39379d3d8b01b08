//! Parses the records of gdb's machine interface (MI).

use super::frame::without_launch_config;
use crate::client::records::report::StackFrame;
use crate::parse::lines::scan;
use crate::parse::tools::draft;

pub(super) enum MiRecord<'a> {
    /// A piece of what the console would have shown.
    Console(String),
    Running,
    Stopped(MiFields<'a>),
    Stack(MiFields<'a>),
    /// A record that only shows that gdb is running.
    Other,
}

pub(super) fn parse(line: &str) -> Option<MiRecord<'_>> {
    const OTHERS: [&str; 5] = ["^done,", "^error,", "=thread-", "=breakpoint-", "=library-"];
    // A result may start with the numeric token of its command.
    let (_, line) = scan::split_digits(line);
    if !line.starts_with(['~', '*', '^', '=']) {
        return None;
    }
    Some(if let Some(quoted) = line.strip_prefix("~\"") {
        MiRecord::Console(unquote(quoted).0)
    } else if scan::starts_with_any(line, &["*running,", "^running"]) {
        MiRecord::Running
    } else if let Some(fields) = line.strip_prefix("*stopped") {
        MiRecord::Stopped(MiFields(fields))
    } else if let Some(fields) = line.strip_prefix("^done,stack=") {
        MiRecord::Stack(MiFields(fields))
    } else if scan::starts_with_any(line, &OTHERS) {
        MiRecord::Other
    } else {
        return None;
    })
}

/// Every `key="value"` of a record, at any depth.
#[derive(Clone)]
pub(super) struct MiFields<'a>(&'a str);

impl<'a> Iterator for MiFields<'a> {
    type Item = (&'a str, String);

    fn next(&mut self) -> Option<Self::Item> {
        let (head, quoted) = self.0.split_once('"')?;
        let (value, rest) = unquote(quoted);
        self.0 = rest;
        let key = head.trim_end_matches('=').rsplit([',', '{', '[']).next()?;
        Some((key, value))
    }
}

impl MiFields<'_> {
    pub fn get(&self, wanted: &str) -> Option<String> {
        self.clone()
            .find_map(|(key, value)| (key == wanted).then_some(value))
    }

    /// Each frame starts at its `addr` field. The arguments (`name` and `value`) are skipped.
    pub fn frames(self) -> Vec<StackFrame> {
        let mut frames: Vec<StackFrame> = Vec::new();
        for (key, value) in self {
            match (key, frames.last_mut()) {
                ("addr", _) => frames.push(draft::frame("", None, None, scan::hex(&value))),
                ("func", Some(frame)) => {
                    frame.function = draft::shortened(without_launch_config(&value))
                }
                ("file" | "from", Some(frame)) => frame.file = Some(draft::shortened(&value)),
                ("line", Some(frame)) => frame.line = value.parse().ok(),
                _ => {}
            }
        }
        frames
    }
}

/// Decodes a C string that starts after its opening quote. Also returns the text after the string.
fn unquote(text: &str) -> (String, &str) {
    let mut value = Vec::new();
    let mut rest = text.as_bytes();
    loop {
        let (byte, length) = match *rest {
            [] | [b'"', ..] => break,
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, 4)
            }
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', byte, ..] => (byte, 2),
            [byte, ..] => (byte, 1),
        };
        value.push(byte);
        rest = &rest[length..];
    }
    let after_quote = text.len() - rest.len().saturating_sub(1);
    let value = String::from_utf8_lossy(&value).into_owned();
    (value, &text[after_quote..])
}
