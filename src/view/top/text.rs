//! Styled text that is safe to print and keeps its columns, and figures as text.

use chrono::{DateTime, Utc};
use ratatui::buffer::CellWidth;
use ratatui::style::{Color, Modifier, Style};
use textwrap::{Options, WordSplitter};

pub(super) type Line = ratatui::text::Line<'static>;
pub(super) type Span = ratatui::text::Span<'static>;

pub(super) const PLAIN: Style = Style::new();
pub(super) const BOLD: Style = Style::new().add_modifier(Modifier::BOLD);
pub(super) const DIM: Style = Style::new().add_modifier(Modifier::DIM);
pub(super) const HEADING: Style = Style::new().add_modifier(Modifier::REVERSED);
pub(super) const GOOD: Style = BOLD.fg(Color::Green);
pub(super) const WARNING: Style = BOLD.fg(Color::Yellow);
pub(super) const CRITICAL: Style = BOLD.fg(Color::LightRed);

pub(super) const UNKNOWN: &str = "?";
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// All text from outside passes through here.
pub(super) fn span(text: impl AsRef<str>, style: Style) -> Span {
    let visible = text.as_ref().chars().filter(|&it| !changes_layout(it));
    let spaced = visible.map(|it| if it.is_control() { ' ' } else { it });
    Span::styled(String::from_iter(spaced), style)
}

/// Characters that reorder or break a line, or on whose width terminals disagree.
fn changes_layout(character: char) -> bool {
    matches!(
        character,
        '\u{ad}'
            | '\u{61c}'
            | '\u{200b}'..='\u{200f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}'
            | '\u{fe00}'..='\u{fe0f}'
            | '\u{feff}'
            | '\u{1f3fb}'..='\u{1f3ff}'
    )
}

pub(super) fn line(text: impl AsRef<str>, style: Style) -> Line {
    span(text, style).into()
}

pub(super) fn known(text: Option<impl ToString>) -> Line {
    text.map_or_else(|| line(UNKNOWN, DIM), |it| line(it.to_string(), PLAIN))
}

pub(super) fn spaces(count: usize) -> Span {
    Span::raw(" ".repeat(count))
}

/// In terminal cells, counted as they are drawn.
pub(super) fn width(line: &Line) -> usize {
    let graphemes = line.styled_graphemes(PLAIN);
    graphemes.map(|it| it.symbol.cell_width() as usize).sum()
}

/// At most `room` cells wide, with an ellipsis if something was left out.
pub(super) fn cut(line: Line, room: usize) -> Line {
    if width(&line) <= room {
        return line;
    }
    let mut kept = Line::default();
    let Some(mut left) = room.checked_sub(1) else {
        return kept;
    };
    for span in line.spans {
        let mut text = String::new();
        for grapheme in span.styled_graphemes(PLAIN) {
            match left.checked_sub(grapheme.symbol.cell_width().into()) {
                Some(rest) => left = rest,
                None => {
                    kept.push_span(Span::styled(text + "…", span.style));
                    return kept;
                }
            }
            text += grapheme.symbol;
        }
        kept.push_span(Span::styled(text, span.style));
    }
    kept
}

/// Leaves out the middle, because the pods of one job differ only at the end of their names.
pub(super) fn shorten(name: &Span, room: usize) -> Line {
    const ENDING_CHARACTERS: usize = 6;
    let whole = Line::from(name.clone());
    let ending = name.content.char_indices().nth_back(ENDING_CHARACTERS - 1);
    let ending = line(&name.content[ending.map_or(0, |it| it.0)..], name.style);
    if width(&whole) <= room || room < 2 * width(&ending) {
        return cut(whole, room);
    }
    let mut start = cut(whole, room - width(&ending));
    start.extend(ending);
    start
}

/// `left` and `right` at the two ends of a row. `left` gives way.
pub(super) fn spread(left: Line, right: Line, room: usize) -> Line {
    let mut line = cut(left, room.saturating_sub(width(&right)));
    line.push_span(spaces(room.saturating_sub(width(&line) + width(&right))));
    line.extend(right);
    cut(line, room)
}

/// `text` after `lead`, and on further lines that are indented as far.
pub(super) fn paragraph(lead: Line, text: &str, room: usize) -> Vec<Line> {
    let indent = width(&lead);
    let options = Options::new(room.saturating_sub(indent).max(1));
    let text = span(text, PLAIN).content;
    let parts = textwrap::wrap(&text, options.word_splitter(WordSplitter::NoHyphenation));
    let mut lead = Some(lead);
    let lines = parts.into_iter().map(|part| {
        let mut line = lead.take().unwrap_or_else(|| spaces(indent).into());
        line.push_span(part.into_owned());
        line
    });
    lines.collect()
}

/// The style of a status or a severity.
pub(super) fn style_of(name: &str) -> Style {
    match name {
        "healthy" => GOOD,
        "critical" | "ERROR" => CRITICAL,
        "INFO" => DIM,
        _ => WARNING,
    }
}

/// Without the unit.
pub(super) fn gibibytes(bytes: u64) -> String {
    format!("{:.1}", bytes as f64 / GIB as f64)
}

/// Such as `70.3G` or `512M`, in powers of 1024.
pub(super) fn size(bytes: u64) -> String {
    match bytes {
        0 => "0".into(),
        1..MIB => format!("{}K", bytes.div_ceil(1 << 10)),
        MIB..GIB => format!("{}M", bytes / MIB),
        _ => format!("{}G", gibibytes(bytes)),
    }
}

pub(super) fn percent(ratio: f64) -> String {
    format!("{:.0}%", ratio * 100.0)
}

/// Such as `40s` or `3h`.
pub(super) fn age(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

pub(super) fn age_at(then: DateTime<Utc>, now: DateTime<Utc>) -> String {
    age((now - then).num_seconds().max(0).unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_reordering_do_not_survive() {
        let text = span("a\x1b[2J\u{9b}b\u{202e}c\n", PLAIN);
        assert_eq!(text.content, "a [2J bc ");
    }

    #[test]
    fn wide_characters_are_cut_whole() {
        let cuts = [0, 1, 4, 5, 6].map(|room| cut(line("学习率", PLAIN), room).to_string());
        assert_eq!(cuts, ["", "…", "学…", "学习…", "学习率"]);
    }

    #[test]
    fn a_long_name_keeps_its_end() {
        let name = span("research/llama-finetune-worker-12", PLAIN);
        assert_eq!(shorten(&name, 18).to_string(), "research/ll…ker-12");
        assert_eq!(shorten(&name, 8).to_string(), "researc…");
    }
}
