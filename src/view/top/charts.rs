//! Trends as charts: one row high in the table of GPUs, and higher where there is room.

use ratatui::style::Color;

use super::readings::Readings;
use super::text::{self, BOLD, DIM, Line, PLAIN, Span};
use super::trends::{Point, STEPS};
use crate::view::node::gpu::GpuEntry;

const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// Each divides [`STEPS`].
const WIDTHS: [usize; 3] = [STEPS, STEPS / 2, STEPS / 3];
const GAP: usize = 3;
const LEAST_HEIGHT: usize = 2;
const MOST_HEIGHT: usize = 8;

/// One row of a chart that is `height` rows high, counted from the bottom. Zero is the lowest
/// mark, and unknown is blank.
fn chart_row(ratios: impl Iterator<Item = Option<f64>>, row: usize, height: usize) -> String {
    let symbol = |ratio: f64| {
        // An eighth stays empty, which keeps the charts of neighbouring rows apart.
        let eighths = (ratio.min(1.0) * (8 * height - 1) as f64).round() as usize;
        EIGHTHS[eighths.max(1).saturating_sub(8 * row).min(8)]
    };
    ratios.map(|ratio| ratio.map_or(' ', symbol)).collect()
}

/// The top of the chart is all of the GPU's memory.
fn memory_ratios(gpu: &GpuEntry, points: &[Point]) -> impl Iterator<Item = Option<f64>> {
    let total = gpu.memory.map(|memory| memory.total_bytes);
    (points.iter()).map(move |point| Some(point.memory_used? as f64 / total? as f64))
}

pub(super) fn memory_line(gpu: &GpuEntry, points: &[Point]) -> Line {
    let symbols = chart_row(memory_ratios(gpu, points), 0, 1);
    Span::styled(symbols, PLAIN.fg(Color::Blue)).into()
}

pub(super) fn busy_line(points: &[Point]) -> Line {
    let symbols = chart_row(points.iter().map(|point| point.utilization), 0, 1);
    Span::styled(symbols, DIM).into()
}

/// A chart of each GPU's memory, in at most `rows`. Empty if they do not all fit.
pub(super) fn grid(readings: &Readings, room: usize, rows: usize) -> Vec<Line> {
    let with_memory = readings.node.gpus.iter().filter(|gpu| gpu.memory.is_some());
    let gpus = Vec::from_iter(with_memory);
    let layout = WIDTHS.into_iter().find_map(|cells| {
        let across = (room + GAP) / (cells + GAP);
        let down = (across > 0).then(|| gpus.len().div_ceil(across))?;
        // Each has a blank row and a title above it.
        let height = rows.checked_div(down)?.checked_sub(2)?;
        (height >= LEAST_HEIGHT).then_some((cells, across, height.min(MOST_HEIGHT)))
    });
    let Some((cells, across, height)) = layout else {
        return Vec::new();
    };
    let mut lines = Vec::new();
    for neighbours in gpus.chunks(across) {
        let mut band = vec![Line::default(); height + 1];
        for gpu in neighbours {
            for (line, part) in band.iter_mut().zip(chart(readings, gpu, cells, height)) {
                line.extend(part);
                line.push_span(text::spaces(GAP));
            }
        }
        lines.push(Line::default());
        lines.extend(band);
    }
    lines
}

fn chart(readings: &Readings, gpu: &GpuEntry, cells: usize, height: usize) -> Vec<Line> {
    let points = (readings.trends).points(&gpu.hw_id, readings.node.time, cells);
    let peak = points.iter().filter_map(|point| point.memory_used).max();
    let peak = peak.map_or(String::new(), |it| format!(" peak {}", text::size(it)));
    let mut title = text::line(format!("GPU {}", gpu.index), BOLD);
    if cells > STEPS / 3 {
        title.push_span(text::span(" memory, 10m", DIM));
    }
    let rule = "─".repeat(cells.saturating_sub(text::width(&title) + peak.len() + 1));
    title.push_span(text::span(format!(" {rule}"), DIM));
    let mut lines = vec![text::spread(title, text::line(peak, DIM), cells)];
    lines.extend((0..height).rev().map(|row| {
        let symbols = chart_row(memory_ratios(gpu, &points), row, height);
        Line::from(Span::styled(symbols, PLAIN.fg(Color::Blue)))
    }));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zero_differs_from_unknown() {
        let ratios = [None, Some(0.0), Some(0.5), Some(0.75), Some(1.0)];
        let row = |row, height| chart_row(ratios.into_iter(), row, height);
        assert_eq!(row(0, 1), " ▁▄▅▇");
        assert_eq!([row(1, 2), row(0, 2)], ["   ▃▇", " ▁███"]);
    }
}
