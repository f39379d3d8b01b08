//! Finds markers, numbers and source locations in a line of text.

/// The text after the first `marker`.
pub(crate) fn after<'a>(text: &'a str, marker: &str) -> Option<&'a str> {
    // Most lines lack the marker, and `contains` is many times faster than `split_once`.
    let (_, rest) = text.contains(marker).then(|| text.split_once(marker))??;
    Some(rest)
}

/// The text after the space that ends a prefix. An empty line may have lost that space.
pub(crate) fn after_space(text: &str) -> Option<&str> {
    text.strip_prefix(' ').or(text.is_empty().then_some(text))
}

pub(crate) fn strip_any_prefix<'a>(text: &'a str, prefixes: &[&str]) -> Option<&'a str> {
    prefixes.iter().find_map(|prefix| text.strip_prefix(prefix))
}

/// `text` from the first occurrence of any marker. This drops a program's output before it.
pub(crate) fn from_first<'a>(text: &'a str, markers: &[&str]) -> Option<&'a str> {
    let present = markers.iter().filter(|marker| text.contains(**marker));
    let start = present.filter_map(|marker| text.find(marker)).min()?;
    Some(&text[start..])
}

pub(crate) fn contains_any(text: &str, markers: &[&str]) -> bool {
    markers.iter().any(|marker| text.contains(marker))
}

pub(crate) fn starts_with_any(text: &str, markers: &[&str]) -> bool {
    markers.iter().any(|marker| text.starts_with(marker))
}

/// The value of the first row of `table` whose key is a prefix of `text`.
pub(crate) fn lookup_prefix<T: Copy>(text: &str, table: &[(&str, T)]) -> Option<T> {
    let (_, value) = table.iter().find(|(prefix, _)| text.starts_with(prefix))?;
    Some(*value)
}

/// The leading decimal digits, which may be none, and the rest.
pub(crate) fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// The signed number that `text` starts with, and the rest.
pub(crate) fn split_number<T: std::str::FromStr>(text: &str) -> Option<(T, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '-');
    Some((text.strip_suffix(rest)?.parse().ok()?, rest))
}

/// The number that `text` starts with, with or without thousands commas.
pub(crate) fn number<T: TryFrom<u64>>(text: &str) -> Option<T> {
    let (digits, mut rest) = split_digits(text);
    let mut value: u64 = digits.parse().ok()?;
    while let Some((group, tail)) = rest.strip_prefix(',').map(split_digits)
        && group.len() == 3
    {
        value = value.checked_mul(1000)?.checked_add(group.parse().ok()?)?;
        rest = tail;
    }
    value.try_into().ok()
}

pub(crate) fn number_after<T: TryFrom<u64>>(text: &str, marker: &str) -> Option<T> {
    number(after(text, marker)?.trim_start())
}

/// The `0x` number that `text` starts with, and the rest.
pub(crate) fn split_hex(text: &str) -> Option<(usize, &str)> {
    let text = text.strip_prefix("0x")?;
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_hexdigit).count());
    Some((usize::from_str_radix(digits, 16).ok()?, rest))
}

pub(crate) fn hex(text: &str) -> Option<usize> {
    split_hex(text).map(|(value, _)| value)
}

pub(crate) fn hex_or_decimal(text: &str) -> Option<usize> {
    hex(text).or_else(|| number(text))
}

/// The `0x` number after the first of `markers` that has one.
pub(crate) fn hex_after(text: &str, markers: &[&str]) -> Option<usize> {
    markers.iter().find_map(|marker| hex(after(text, marker)?))
}

/// Splits `FILE:LINE` or `FILE:LINE:COLUMN`.
pub(crate) fn file_and_line(text: &str) -> Option<(&str, u32)> {
    fn split(text: &str) -> Option<(&str, u32)> {
        let head = text.trim_end_matches(|c: char| c.is_ascii_digit());
        Some((head.strip_suffix(':')?, text[head.len()..].parse().ok()?))
    }
    let last = split(text)?;
    Some(split(last.0).unwrap_or(last)).filter(|(file, _)| !file.is_empty())
}

/// Each `#N ` in a line: the frame's depth, and the text after it.
pub(crate) fn numbered_frames(line: &str) -> impl Iterator<Item = (usize, &str)> {
    // A program's output before the frame may contain `#N ` too. The limit keeps the time linear.
    const MAX_TRIES: usize = 4;
    let numbered = memchr::memchr_iter(b'#', line.as_bytes()).filter_map(|at| {
        let (digits, rest) = split_digits(&line[at + 1..]);
        Some((digits.parse().ok()?, rest.strip_prefix(' ')?))
    });
    numbered.take(MAX_TRIES)
}

/// The id in `by thread T2`, `Thread #5:` or `created by main thread`.
pub(crate) fn thread_id(text: &str) -> Option<u32> {
    let subject = after(text, "created by ").unwrap_or(text);
    if subject.contains("main thread") {
        return Some(0);
    }
    // This matches both `Thread ` and `thread `.
    let id = after(subject, "hread ").unwrap_or(subject);
    let is_named = id.len() < text.len();
    number(id.strip_prefix(['T', '#']).unwrap_or(id)).filter(|_| is_named)
}
