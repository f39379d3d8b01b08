//! Text for people: untrusted text made safe to show, sizes and counts.

/// `text` on one line, with control characters (terminal escapes among them) as spaces, and cut
/// to `max_bytes` with an ellipsis.
pub(crate) fn one_line(text: &str, max_bytes: usize) -> String {
    let text = text.trim();
    let kept = &text[..text.floor_char_boundary(max_bytes)];
    let mut line = kept.replace(char::is_control, " ");
    if kept.len() < text.len() {
        line.push('…');
    }
    line
}

/// A size for people, such as `1.50 GiB`.
pub(crate) fn bytes(count: u64) -> String {
    format!("{:.2}", bytesize::ByteSize(count).display().iec())
}

/// Such as `1 block` or `2 blocks`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// JSON lets DEL and the C1 controls stand unescaped, and a terminal would obey them.
pub(crate) fn json_for_terminal(json: &str) -> String {
    let mut text = String::new();
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' => text += &format!("\\u{:04x}", u32::from(character)),
            _ => text.push(character),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_line_breaks_do_not_survive() {
        assert_eq!(one_line("a\x1b[2J\nb\n", 80), "a [2J b");
        assert_eq!(one_line("aéé", 4), "aé…");
    }

    #[test]
    fn sizes_take_the_largest_whole_unit() {
        assert_eq!(
            [0, 1023, 1536, u64::MAX].map(bytes),
            ["0 B", "1023 B", "1.50 KiB", "16.00 EiB"]
        );
    }
}
