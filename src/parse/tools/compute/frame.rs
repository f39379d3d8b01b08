//! compute-sanitizer's stack frames, whose format differs between its releases.

use crate::client::records::report::StackFrame;
use crate::parse::lines::scan;
use crate::parse::tools::draft;

/// Parses any of these formats. The address is an offset into the kernel or the module.
///
/// ```text
/// 0xOFF in FUNCTION                  FUNCTION+0xOFF in FILE:LINE    FUNCTION [0xOFF] in MODULE
/// 0xOFF in FILE:LINE:FUNCTION        FUNCTION:0xOFF in FILE:LINE    FILE:LINE:FUNCTION [0xOFF]
/// MODULE (FUNCTION + 0xN) [0xOFF]    FUNCTION in FILE:LINE [0xOFF] in MODULE
/// ```
pub(super) fn parse(text: &str) -> StackFrame {
    let mut text = text.trim();
    let (mut address, mut module, mut source) = (None, None, None);
    if let Some((head, offset, tail)) = split_bracketed_offset(text) {
        text = head.trim_end();
        address = Some(offset);
        module = tail.strip_prefix(" in ");
    } else if let Some((offset, tail)) = scan::split_hex(text) {
        text = tail.strip_prefix(" in ").unwrap_or(tail);
        address = Some(offset);
    }
    if let Some((head, location)) = text.split_once(" in ") {
        text = head;
        source = scan::file_and_line(location);
        module = module.or(Some(location));
    }
    if let Some((head, offset)) = split_trailing_offset(text) {
        text = head;
        address = address.or(Some(offset));
    } else if let Some((object, function)) = split_leading_module(text) {
        text = function;
        module = Some(object);
    }
    if source.is_none()
        && let Some((file, line, function)) = split_leading_source(text)
    {
        text = function;
        source = Some((file, line));
    }
    let (file, line) = source.unzip();
    draft::frame(text, file.or(module), line, address)
}

fn split_bracketed_offset(text: &str) -> Option<(&str, usize, &str)> {
    let at =
        memchr::memrchr_iter(b'[', text.as_bytes()).find(|&at| text[at + 1..].starts_with("0x"))?;
    let (offset, tail) = scan::split_hex(&text[at + 1..])?;
    Some((&text[..at], offset, tail.strip_prefix(']')?))
}

fn split_trailing_offset(text: &str) -> Option<(&str, usize)> {
    let without_digits = text.trim_end_matches(|c: char| c.is_ascii_hexdigit());
    let head = without_digits.strip_suffix("0x")?;
    let offset = scan::hex(&text[head.len()..])?;
    Some((head.strip_suffix(['+', ':'])?, offset))
}

fn split_leading_module(text: &str) -> Option<(&str, &str)> {
    let (module, symbol) = text.strip_suffix(')')?.split_once(" (")?;
    Some((module, symbol.rsplit_once(" + 0x")?.0))
}

fn split_leading_source(text: &str) -> Option<(&str, u32, &str)> {
    memchr::memchr_iter(b':', text.as_bytes()).find_map(|at| {
        let (digits, rest) = scan::split_digits(&text[at + 1..]);
        let function = rest.strip_prefix(':').or(rest.is_empty().then_some(rest))?;
        Some((&text[..at], digits.parse().ok()?, function))
    })
}
