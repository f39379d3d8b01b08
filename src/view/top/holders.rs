//! A GPU's memory by workload, as a bar and as a list.

use std::cmp::Reverse;

use ratatui::style::{Color, Style};

use super::text::{self, DIM, Line, PLAIN, Span, WARNING};
use crate::view::node::gpu::{GpuEntry, MemoryEntry};
use crate::view::node::holder::{ProcessEntry, WorkloadEntry};

/// Red and yellow are kept for trouble.
const COLOURS: [Color; 6] = [
    Color::Cyan,
    Color::Magenta,
    Color::Green,
    Color::LightBlue,
    Color::LightMagenta,
    Color::LightGreen,
];
/// In less room, a size would leave too little of the name.
const LEAST_ROOM_WITH_SIZE: usize = 16;

/// A pod, a job, or a process that is in neither.
pub(super) struct Holder {
    name: String,
    bytes: Option<u64>,
    pub has_process: bool,
    /// It has been given the GPU, and is known to run nothing on it.
    is_unused: bool,
    style: Style,
}

/// Largest first. With `instance`, only the holders of that MIG instance.
pub(super) fn holders(gpu: &GpuEntry, instance: Option<u32>) -> Vec<Holder> {
    let is_wanted = |own: Option<u32>| instance.is_none() || own == instance;
    let mut holders: Vec<Holder> = Vec::new();
    let processes = gpu.processes.iter().flat_map(|list| &list.largest);
    for process in processes.filter(|it| is_wanted(it.gpu_instance)) {
        let name = holder_name(process);
        match holders.iter_mut().find(|holder| holder.name == name) {
            Some(holder) => {
                let both = holder.bytes.zip(process.memory_bytes);
                holder.bytes = both.and_then(|(sum, bytes)| sum.checked_add(bytes));
            }
            None => holders.push(Holder {
                bytes: process.memory_bytes,
                has_process: true,
                ..Holder::new(name)
            }),
        }
    }
    holders.sort_by_key(|holder| Reverse(holder.bytes));
    for allocation in (gpu.allocations.iter()).filter(|it| is_wanted(it.gpu_instance)) {
        let name = allocation.workload.name().unwrap_or(text::UNKNOWN.into());
        if allocation.has_process != Some(true) && holders.iter().all(|it| it.name != name) {
            holders.push(Holder {
                is_unused: allocation.has_process == Some(false),
                ..Holder::new(name)
            });
        }
    }
    choose_colours(&mut holders);
    holders
}

fn holder_name(process: &ProcessEntry) -> String {
    let workload = process.workload.as_ref().and_then(WorkloadEntry::name);
    workload.unwrap_or_else(|| match &process.name {
        Some(name) => format!("{name}[{}]", process.pid),
        None => format!("pid {}", process.pid),
    })
}

/// The name decides, so that a workload has one colour on all GPUs, unless a larger holder of the
/// same GPU has taken it.
fn choose_colours(holders: &mut [Holder]) {
    let mut taken = Vec::new();
    for holder in holders {
        if taken.len() == COLOURS.len() {
            taken.drain(..COLOURS.len() - 1);
        }
        let first = crc32fast::hash(holder.name.as_bytes()) as usize % COLOURS.len();
        let mut candidates = COLOURS.into_iter().cycle().skip(first);
        if let Some(colour) = candidates.find(|colour| !taken.contains(colour)) {
            holder.style = PLAIN.fg(colour);
            taken.push(colour);
        }
    }
}

impl Holder {
    fn new(name: String) -> Self {
        Self {
            name,
            bytes: None,
            has_process: false,
            is_unused: false,
            style: PLAIN,
        }
    }

    fn label(&self) -> Span {
        text::span(&self.name, self.style)
    }

    /// What follows the name.
    fn share(&self) -> Span {
        match self.bytes {
            Some(bytes) => text::span(format!(" {}", text::size(bytes)), PLAIN),
            None if self.is_unused => text::span(" unused", WARNING),
            None => text::span(format!(" {}", text::UNKNOWN), DIM),
        }
    }
}

/// As many holders as fit in `room`, and a count of the others.
pub(super) fn list(holders: &[Holder], room: usize) -> Line {
    let others = |shown: usize| match holders.len() - shown {
        0 => String::new(),
        count => format!(" +{count}"),
    };
    let (mut line, mut left, mut shown) = (Line::default(), room, 0);
    for holder in holders {
        let separator = if shown == 0 { "" } else { ", " };
        let mut share = holder.share();
        if shown == 0 && holder.bytes.is_some() && room < LEAST_ROOM_WITH_SIZE {
            share = Span::default();
        }
        let around = separator.len() + share.width();
        let for_name = left.saturating_sub(around + others(shown + 1).len());
        if shown > 0 && text::width(&holder.label().into()) > for_name {
            break;
        }
        let name = text::shorten(&holder.label(), for_name);
        left = left.saturating_sub(around + text::width(&name));
        line.push_span(separator);
        line.extend(name);
        line.push_span(share);
        shown += 1;
    }
    line.push_span(others(shown));
    line
}

/// How many of a bar's `cells` the bytes fill. What the driver reserves is not part of the bar.
fn cells_filled(bytes: u64, memory: MemoryEntry, cells: usize) -> usize {
    let usable = memory.used_bytes.saturating_add(memory.free_bytes).max(1);
    let share = bytes.min(memory.used_bytes) as f64 / usable as f64;
    (share * cells as f64).round() as usize
}

/// One holder's part of its GPU's bar.
pub(super) fn own_bar(memory: MemoryEntry, holder: &Holder, cells: usize) -> Line {
    let count = cells_filled(holder.bytes.unwrap_or(0), memory, cells);
    Span::styled("▃".repeat(count), holder.style).into()
}

/// Without colour, neighbours differ in shade. Memory that no holder accounts for is the lightest.
pub(super) fn bar(memory: MemoryEntry, holders: &[Holder], cells: usize, has_colour: bool) -> Line {
    let cells_for = |bytes| cells_filled(bytes, memory, cells);
    let (mut bar, mut sum, mut filled) = (Line::default(), 0_u64, 0);
    for holder in holders {
        sum = sum.saturating_add(holder.bytes.unwrap_or(0));
        // A remainder of less than half a cell must not get one by rounding.
        let is_all = cells_for(memory.used_bytes.saturating_sub(sum)) == 0;
        let count = cells_for(if is_all { u64::MAX } else { sum }) - filled;
        if count > 0 {
            let symbol = match has_colour {
                true => "▇",
                false => ["█", "▒"][bar.spans.len() % 2],
            };
            bar.push_span(Span::styled(symbol.repeat(count), holder.style));
            filled += count;
        }
    }
    let used = cells_for(memory.used_bytes);
    bar.push_span("░".repeat(used - filled));
    bar.push_span(Span::styled("·".repeat(cells - used), DIM));
    bar
}
