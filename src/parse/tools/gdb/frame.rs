//! Parses gdb's frames: `0xPC in FUNCTION (ARGUMENTS) at FILE:LINE`. The arguments may contain
//! secrets, so they are skipped.

use crate::client::records::report::StackFrame;
use crate::parse::lines::scan;
use crate::parse::tools::draft;

const ARTIFICIAL: [&str; 2] = ["<signal handler called>", "<function called from gdb>"];
const MAX_ARGUMENT_NAME_BYTES: usize = 128;

/// Returns the frame, and whether its text is complete rather than truncated.
pub(super) fn parse(text: &str) -> Option<(StackFrame, bool)> {
    let text = text.trim_start();
    let (address, text) = match scan::split_hex(text) {
        Some((address, rest)) => (Some(address), rest.trim_start().strip_prefix("in ")?),
        None => (None, text),
    };
    if let Some(name) = ARTIFICIAL.iter().find(|name| text.starts_with(**name)) {
        return Some((draft::frame(name, None, None, None), true));
    }
    let mut parentheses = text.match_indices(" (").map(|(at, _)| at);
    let open = parentheses.find(|&at| starts_arguments(&text[at + 2..]))?;
    let tail = after_arguments(&text[open + 2..]).map(str::trim_start);
    let (file, line) = tail.and_then(parse_location).unzip();
    let is_complete =
        tail.is_some_and(|tail| file.is_some() || !scan::starts_with_any(tail, &["at", "from"]));
    let function = without_launch_config(&text[..open]);
    let frame = draft::frame(function, file, line.flatten(), address);
    Some((frame, is_complete))
}

/// Removes the grid and block sizes that cuda-gdb prints after a kernel's name.
pub(super) fn without_launch_config(function: &str) -> &str {
    &function[..function.rfind("<<<(").unwrap_or(function.len())]
}

/// Whether `text`, which follows a `(`, is the argument list. A C++ name may contain parentheses
/// too, but never with `name=` right after one.
fn starts_arguments(text: &str) -> bool {
    let text = text.strip_prefix(' ').unwrap_or(text);
    if let Some(rest) = text.strip_prefix(')').or(text.strip_prefix("...)")) {
        return rest.is_empty() || rest.starts_with(' ') && !rest.starts_with(" const");
    }
    let mut name = text.bytes().take(MAX_ARGUMENT_NAME_BYTES);
    name.find(|byte| b"= ()\"'".contains(byte)) == Some(b'=')
}

/// The text after the argument list. Parentheses inside strings are ignored.
fn after_arguments(text: &str) -> Option<&str> {
    let (mut depth, mut quote, mut previous) = (0usize, None, b' ');
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (quote, byte) {
            (Some(_), b'\\') => _ = bytes.next(),
            (Some(open), _) if byte == open => quote = None,
            (Some(_), _) => {}
            (None, b'"') => quote = Some(byte),
            // The apostrophe in gdb's own "Can't read" is not a quote.
            (None, b'\'') if previous != b'n' => quote = Some(byte),
            (None, b'(') => depth += 1,
            (None, b')') if depth == 0 => return Some(&text[at + 1..]),
            (None, b')') => depth -= 1,
            (None, _) => {}
        }
        previous = byte;
    }
    None
}

/// Parses `at FILE:LINE` or `from LIBRARY`.
fn parse_location(tail: &str) -> Option<(&str, Option<u32>)> {
    let (word, rest) = tail.split_once(' ')?;
    match word {
        // `bt full` lists local variables next, and one may be named `at` or `from`.
        _ if rest.starts_with('=') => None,
        "from" => Some((rest.split(' ').next()?, None)),
        "at" => {
            let rest = rest.split(" = ").next()?;
            memchr::memchr_iter(b':', rest.as_bytes()).find_map(|at| {
                let line = scan::split_digits(&rest[at + 1..]).0.parse().ok()?;
                Some((&rest[..at], Some(line)))
            })
        }
        _ => None,
    }
}
