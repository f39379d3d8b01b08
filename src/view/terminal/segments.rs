//! One device's segments as bars of text, and the stacks that hold the most.

use std::cmp::Reverse;

use anstyle::{AnsiColor, Style};

use super::page::Page;
use crate::model::oom::{BlockMap, CallSite, Segment};
use crate::model::text::{bytes, counted};

const ROWS_FOR_A_LONE_DEVICE: usize = 12;
const FEWEST_ROWS: usize = 3;
/// An indent and a size before the bar, its brackets, and the free bytes after it.
const COLUMNS_AROUND_BAR: usize = 2 + 11 + 3 + 17;

const LIVE: char = '#';
const FREE: char = '.';
const BOTH: char = ':';

pub(super) fn draw(page: &mut Page, map: &BlockMap, is_alone: bool) {
    page.heading(
        &map.device
            .map_or("Segments".to_owned(), |device| format!("Device {device}")),
    );
    let totals = format!(
        "{} reserved in {}: {} live and {} free, of which {} is stranded in partly used segments.",
        bytes(map.reserved()),
        counted(map.segments.len() as u64, "segment"),
        bytes(map.active()),
        bytes(map.free()),
        bytes(map.stranded()),
    );
    page.paragraph("  ", &totals);

    let most_rows = if is_alone {
        ROWS_FOR_A_LONE_DEVICE
    } else {
        FEWEST_ROWS
    };
    let mut drawn: Vec<_> = map.segments.iter().collect();
    drawn.sort_by_cached_key(|segment| Reverse((segment.free(), segment.size)));
    let with_free = drawn.partition_point(|segment| segment.free() > 0);
    let rest = drawn.split_off(with_free.clamp(FEWEST_ROWS, most_rows).min(drawn.len()));
    let main_stream = map.segments.first().and_then(|segment| segment.stream);
    let several_streams = map
        .segments
        .iter()
        .any(|segment| segment.stream != main_stream);
    let notes: Vec<_> = drawn
        .iter()
        .map(|segment| note(segment, several_streams))
        .collect();
    let available = page.columns - COLUMNS_AROUND_BAR;
    // On a narrow terminal the bar matters more than the notes.
    let note_columns = notes
        .iter()
        .map(String::len)
        .max()
        .filter(|&columns| columns <= available / 2);
    let cells = available - note_columns.unwrap_or_default();

    row(
        page,
        "all",
        &map.segments.iter().collect::<Vec<_>>(),
        cells,
        "",
    );
    for (segment, note) in drawn.iter().zip(&notes) {
        row(
            page,
            &bytes(segment.size),
            &[segment],
            cells,
            note_columns.map_or("", |_| note),
        );
    }
    if !rest.is_empty() {
        row(page, &format!("{} more", rest.len()), &rest, cells, "");
    }
    page.paragraph("  ", &format!("{LIVE} live, {FREE} free, {BOTH} both. Each bar has its own scale; the most free first."));
    holders(page, map);
}

fn note(segment: &Segment, with_stream: bool) -> String {
    let stream = segment.stream.filter(|_| with_stream);
    let notes = [
        segment.small.then(|| ", small".to_owned()),
        segment.expandable.then(|| ", expandable".to_owned()),
        segment.pool.map(|_| ", private".to_owned()),
        stream.map(|stream| format!(", stream {stream}")),
    ];
    notes.into_iter().flatten().collect()
}

fn row(page: &mut Page, label: &str, segments: &[&Segment], cells: usize, note: &str) {
    page.text += &format!("  {label:>11} [");
    for run in bar(segments, cells).chunk_by(char::eq) {
        let style = match run[0] {
            FREE => AnsiColor::Green.on_default(),
            BOTH => AnsiColor::Yellow.on_default(),
            _ => Style::new(),
        };
        page.paint(style, &String::from_iter(run));
    }
    let free = segments.iter().map(|segment| segment.free()).sum();
    page.text += &format!("] {:>11} free{note}\n", bytes(free));
}

/// Draws the segments end to end. Even the smallest block marks its cell.
fn bar(segments: &[&Segment], cells: usize) -> Vec<char> {
    let blocks = || {
        segments
            .iter()
            .flat_map(|segment| &segment.blocks)
            .filter(|block| block.size > 0)
    };
    let total: u128 = blocks().map(|block| u128::from(block.size)).sum();
    let mut bar = vec![' '; cells];
    let mut start = 0;
    for block in blocks() {
        let end = start + u128::from(block.size) * cells as u128;
        let mark = if block.free { FREE } else { LIVE };
        for cell in &mut bar[(start / total) as usize..end.div_ceil(total) as usize] {
            *cell = if [' ', mark].contains(cell) {
                mark
            } else {
                BOTH
            };
        }
        start = end;
    }
    bar
}

fn holders(page: &mut Page, map: &BlockMap) {
    if map.holders.iter().all(|holder| holder.stack.is_empty()) {
        if !map.holders.is_empty() {
            page.paragraph(
                "  ",
                "No stacks were recorded, so the holders are not known.",
            );
        }
        return;
    }
    page.heading("Largest holders");
    let indent = " ".repeat(15);
    for holder in &map.holders {
        let percent = 100.0 * holder.bytes as f64 / map.active().max(1) as f64;
        let unrecorded = if holder.stack.is_empty() {
            ", with no recorded stack"
        } else {
            ""
        };
        let what = format!(
            "{percent:.0}% of live memory, in {}{unrecorded}",
            counted(holder.blocks, "block")
        );
        page.paragraph(&format!("  {:>11}  ", bytes(holder.bytes)), &what);
        for site in &holder.stack {
            page.paragraph(&indent, &call_site(site, page.columns - indent.len()));
        }
    }
}

/// Cuts the start off a long path, and the end off a long function name.
fn call_site(site: &CallSite, columns: usize) -> String {
    let function: String = site.function.chars().take(columns / 2).collect();
    let line = site
        .line
        .map_or_else(String::new, |line| format!(":{line}"));
    let tail = format!("{line} in {function}");
    let available = columns.saturating_sub(tail.chars().count());
    match site.file.chars().count() {
        length if length <= available => format!("{}{tail}", site.file),
        length => {
            let end: String = site
                .file
                .chars()
                .skip(length - available.saturating_sub(3))
                .collect();
            format!("...{end}{tail}")
        }
    }
}
