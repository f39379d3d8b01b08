//! A sanitizer's frame: `0xPC in FUNCTION FILE:LINE:COLUMN (MODULE+0xOFFSET)`, any part optional.

use crate::client::records::report::StackFrame;
use crate::parse::lines::scan;
use crate::parse::tools::draft;

/// `text` is what follows `#N `.
pub(super) fn parse(text: &str) -> Option<StackFrame> {
    // Reject gdb's frames, whose argument values must not end up in a function's name.
    if text.starts_with(' ') || scan::contains_any(text, &[") at ", ") from "]) {
        return None;
    }
    let (address, text) = match scan::split_hex(text) {
        Some((address, rest)) => (Some(address), rest.strip_prefix(" in ").unwrap_or(rest)),
        None => (None, text),
    };
    let (text, module) = split_module(text).map_or((text, None), |(text, name)| (text, Some(name)));
    let (function, file, line) = split_source(text.trim());
    // TSan's frames have no address, but always a module.
    if address.is_none() && module.is_none() {
        return None;
    }
    let module = module.filter(|module| !module.starts_with('<'));
    Some(draft::frame(function, file.or(module), line, address))
}

/// Whether a line starts like a frame, and has neither a line number nor a module at its end.
pub(super) fn is_unfinished(line: &str) -> bool {
    line.trim_start().starts_with('#')
        && !line.ends_with(')')
        && scan::file_and_line(line).is_none()
}

fn split_module(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_suffix(')')?;
    let build_id = text.rfind(") (BuildId: ").unwrap_or(text.len());
    let (head, module) = text[..build_id].rsplit_once(" (")?;
    (module.contains("+0x") || module.starts_with(['<', '0'])).then_some((head, module))
}

/// Splits `FUNCTION FILE:LINE`. Both the function and the file may contain spaces.
fn split_source(text: &str) -> (&str, Option<&str>, Option<u32>) {
    if let Some(function) = text.strip_suffix(" <null>") {
        return (function, None, None);
    }
    let (text, line) = match scan::file_and_line(text) {
        Some((text, line)) => (text, Some(line)),
        None => (text, None),
    };
    let path = scan::from_first(text, &[" /", " ./", " ../"]).or_else(|| {
        let last_word = &text[text.rfind(' ')?..];
        let is_path = last_word.contains(['/', '.']) && !last_word.contains(['(', ')', '>', ']']);
        (line.is_some() || is_path).then_some(last_word)
    });
    match path {
        Some(path) => (&text[..text.len() - path.len()], Some(path), line),
        None if line.is_some() => ("", Some(text), line),
        None => (text, None, None),
    }
}
