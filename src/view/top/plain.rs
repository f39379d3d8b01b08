//! Every section as plain text, for `--once` and for pipes.

use super::gpu_columns::Graphics;
use super::gpus::{self, Depth};
use super::readings::Readings;
use super::text::Line;
use super::{health, lists};

/// Without a terminal's `columns`, nothing is cut or left out.
pub(crate) fn table(readings: &Readings, columns: Option<usize>) -> String {
    let room = columns.unwrap_or(u32::MAX as usize);
    let node = &readings.node;
    let mut lines = vec![health::headline(node)];
    lines.extend(health::notice(readings));
    let wanted: fn(&str) -> bool = match node.gpus.is_empty() {
        true => |state| state != "ok",
        false => |state| state == "failed",
    };
    lines.extend(health::full(node, room, wanted).rows);
    for section in [
        gpus::section(readings, room, Depth::Instances, Graphics::None),
        lists::processes(node, room),
        lists::allocators(node, room),
        lists::events(readings, room, true),
    ] {
        if !section.rows.is_empty() {
            lines.push(Line::default());
            lines.extend(section.heading);
            lines.extend(section.rows);
        }
    }
    let texts = lines.iter().map(Line::to_string);
    texts
        .map(|text| text.trim_end().to_owned() + "\n")
        .collect()
}
