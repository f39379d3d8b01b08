//! The columns of the table of GPUs, and how wide each is in a terminal of some width.

use super::table::{ALWAYS, Column, Table};
use super::text::{self, DIM, Line, PLAIN, WARNING, known};
use crate::client::records::memory::MemoryPressureLevel;
use crate::view::node::gpu::{GpuEntry, InstanceEntry, MemoryEntry};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Graphics {
    None,
    Monochrome,
    Colour,
}

pub(super) const INDEX: usize = 0;
pub(super) const MODEL: usize = 1;
pub(super) const BAR: usize = 2;
pub(super) const USED: usize = 3;
pub(super) const MEMORY_TREND: usize = 4;
pub(super) const BUSY: usize = 5;
pub(super) const BUSY_TREND: usize = 6;
pub(super) const HOLDERS: usize = 9;

pub(super) fn table(gpus: &[GpuEntry], room: usize, graphics: Graphics) -> Table<10> {
    let (bar, memory_trend, busy_trend) = match room {
        _ if graphics == Graphics::None => (0, 0, 0),
        0..100 => (10, 10, 0),
        100..130 => (14, 12, 10),
        130..170 => (20, 15, 12),
        170..220 => (30, 20, 20),
        _ => (40, 30, 30),
    };
    let widest = |cell: fn(&GpuEntry) -> Line| {
        let widths = gpus.iter().map(|gpu| text::width(&cell(gpu)));
        widths.max().unwrap_or(0)
    };
    let model = widest(|gpu| known(short_model(gpu))).clamp("MODEL".len(), 24);
    let used = widest(|gpu| used_of_total(gpu.memory)).max("79.6/79.6".len());
    let instances = gpus.iter().flat_map(|gpu| {
        let instances = gpu.mig_instances.iter().flatten();
        instances.map(|instance| instance_name(gpu, instance).len())
    });
    let index = instances.fold("GPU".len(), usize::max);
    let is_mixed = gpus.iter().any(|gpu| gpu.model != gpus[0].model);
    let holders = match room {
        0..80 => 18,
        _ => (room * 3 / 10).clamp(26, 50),
    };
    let columns = [
        Column::figures("GPU", ALWAYS).with_width(index),
        Column::names("MODEL", u8::from(is_mixed && room >= 100) * 2).with_width(model),
        Column::names("MEMORY", 5).with_width(bar),
        Column::figures("USED GiB", ALWAYS).with_width(used),
        Column::names("MEMORY 10m", 4).with_width(memory_trend),
        Column::figures("BUSY", 6),
        Column::names("BUSY 10m", 1).with_width(busy_trend),
        Column::figures("TEMP", 3),
        Column::figures("POWER", 2),
        Column::names("HELD BY", ALWAYS).with_width(holders),
    ];
    let is_spacious = room >= 130 || graphics == Graphics::None && room >= 100;
    Table::fixed(columns, if is_spacious { 2 } else { 1 }, room)
}

pub(super) fn instance_name(gpu: &GpuEntry, instance: &InstanceEntry) -> String {
    format!("{}/{}", gpu.index, instance.gpu_instance)
}

pub(super) fn short_model(gpu: &GpuEntry) -> Option<&str> {
    let model = gpu.model.as_deref()?;
    let without_vendor = model.strip_prefix(gpu.vendor.as_str());
    Some(without_vendor.unwrap_or(model).trim())
}

pub(super) fn is_full(memory: Option<MemoryEntry>) -> bool {
    let level = memory.map(|it| MemoryPressureLevel::of(it.used_bytes, it.total_bytes));
    level == Some(MemoryPressureLevel::Critical)
}

pub(super) fn used_of_total(memory: Option<MemoryEntry>) -> Line {
    let Some(figures) = memory else {
        return text::line(text::UNKNOWN, DIM);
    };
    let style = if is_full(memory) { WARNING } else { PLAIN };
    Line::from_iter([
        text::span(text::gibibytes(figures.used_bytes), style),
        text::span(format!("/{}", text::gibibytes(figures.total_bytes)), DIM),
    ])
}
