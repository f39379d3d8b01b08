//! The table of GPUs, with their MIG instances and their workloads.

use std::{mem, slice};

use super::charts;
use super::gpu_columns::*;
use super::holders::{self, Holder};
use super::readings::Readings;
use super::table::{Section, Table};
use super::text::{self, BOLD, CRITICAL, DIM, Line, PLAIN, WARNING, known};
use crate::view::node::gpu::{GpuEntry, InstanceEntry, MemoryEntry};
use crate::view::node::health::ProblemEntry;

/// What has rows of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Depth {
    Gpus,
    Instances,
    /// Each workload of a shared GPU.
    Workloads,
    /// Each GPU's model and ids too.
    Identities,
}

struct GpuTable<'a> {
    readings: &'a Readings,
    table: Table<10>,
    graphics: Graphics,
    depth: Depth,
}

pub(super) fn section(
    readings: &Readings,
    room: usize,
    depth: Depth,
    graphics: Graphics,
) -> Section {
    let gpus = &readings.node.gpus;
    if gpus.is_empty() {
        return Section::default();
    }
    let layout = GpuTable {
        readings,
        table: table(gpus, room, graphics),
        graphics,
        depth,
    };
    Section {
        heading: Some(layout.table.heading()),
        rows: gpus.iter().flat_map(|gpu| layout.rows(gpu)).collect(),
    }
}

impl GpuTable<'_> {
    fn rows(&self, gpu: &GpuEntry) -> Vec<Line> {
        let holders = holders::holders(gpu, None);
        let mut rows = vec![self.gpu_row(gpu, &holders)];
        if self.depth >= Depth::Identities {
            let parts = [
                gpu.model.as_ref(),
                gpu.pci_address.as_ref(),
                Some(&gpu.hw_id),
            ];
            let parts = Vec::from_iter(parts.into_iter().flatten().map(String::as_str));
            let identity = text::line(parts.join(" "), DIM);
            rows.push(self.table.row([Line::default(), identity]));
        }
        match &gpu.mig_instances {
            Some(instances) if self.depth >= Depth::Instances => {
                rows.extend(instances.iter().map(|it| self.instance_row(gpu, it)));
            }
            None if self.has_holder_rows(gpu, &holders) => {
                rows.extend(holders.iter().map(|holder| self.holder_row(gpu, holder)));
            }
            _ => {}
        }
        rows
    }

    fn has_holder_rows(&self, gpu: &GpuEntry, holders: &[Holder]) -> bool {
        let is_shared = holders.len() > 1 && gpu.mig_instances.is_none();
        self.depth >= Depth::Workloads && is_shared && gpu.state == "up"
    }

    fn gpu_row(&self, gpu: &GpuEntry, holders: &[Holder]) -> Line {
        let problems = self.readings.node.health.problems.iter();
        let mut problems = problems.filter(|it| it.hw_id.as_ref() == Some(&gpu.hw_id));
        let worst = problems.next();
        let index = match worst {
            Some(it) => text::line(format!("!{}", gpu.index), text::style_of(&it.severity)),
            None => text::line(gpu.index.to_string(), BOLD),
        };
        let model = known(short_model(gpu));
        if gpu.state != "up" {
            let mut sentence = state(gpu);
            if !holders.is_empty() {
                let room = self.table.room_from(MODEL + 1);
                sentence = text::cut(sentence, room.saturating_sub(room.min(60) / 2));
                sentence.push_span("; held by ");
                let left = room.saturating_sub(text::width(&sentence));
                sentence.extend(holders::list(holders, left));
            }
            return self.table.row([index, model, sentence]);
        }
        let (trends, now) = (&self.readings.trends, self.readings.node.time);
        let points =
            |column: usize| trends.points(&gpu.hw_id, now, self.table.columns[column].width);
        self.table.row([
            index,
            model,
            self.bar(gpu.memory, holders),
            used_of_total(gpu.memory),
            charts::memory_line(gpu, &points(MEMORY_TREND)),
            known(gpu.utilization_ratio.map(text::percent)),
            charts::busy_line(&points(BUSY_TREND)),
            known(gpu.temperature_celsius.map(|it| format!("{it:.0}C"))),
            known(gpu.power_watts.map(|it| format!("{it:.0}W"))),
            self.held_by(gpu, holders, worst),
        ])
    }

    /// What stands out about the GPU, and then its holders.
    fn held_by(&self, gpu: &GpuEntry, holders: &[Holder], worst: Option<&ProblemEntry>) -> Line {
        let mut cell = Line::default();
        if let Some(worst) = worst {
            let style = text::style_of(&worst.severity);
            cell.push_span(text::span(format!("{} ", worst.problem), style));
        }
        let idle = (self.readings.trends).idle_minutes(&gpu.hw_id, self.readings.node.time);
        if idle > 0 && holders.iter().any(|holder| holder.has_process) {
            cell.push_span(text::span(format!("idle {idle}m "), WARNING));
        }
        if let Some(instances) = &gpu.mig_instances {
            let full = instances.iter().filter(|it| is_full(it.memory)).count();
            cell.push_span(format!("{} MIG ", instances.len()));
            if full > 0 {
                cell.push_span(text::span(format!("({full} full) "), WARNING));
            }
            let is_placed = gpu.allocations.iter().all(|it| it.gpu_instance.is_some());
            if self.depth >= Depth::Instances && is_placed {
                return cell;
            }
        }
        if self.has_holder_rows(gpu, holders) {
            cell.push_span(format!("shared by {}", holders.len()));
            return cell;
        }
        self.with_holders(cell, gpu, holders)
    }

    fn with_holders(&self, mut cell: Line, gpu: &GpuEntry, holders: &[Holder]) -> Line {
        let room = (self.table.room_from(HOLDERS)).saturating_sub(text::width(&cell));
        cell.extend(match &gpu.processes {
            _ if !holders.is_empty() => holders::list(holders, room),
            Some(list) if !list.is_partial => text::line("no process", DIM),
            _ => text::line(text::UNKNOWN, DIM),
        });
        cell
    }

    fn instance_row(&self, gpu: &GpuEntry, instance: &InstanceEntry) -> Line {
        let holders = holders::holders(gpu, Some(instance.gpu_instance));
        let profile = instance.profile.as_deref().unwrap_or(text::UNKNOWN);
        let mut cells: [Line; 10] = Default::default();
        // The profile goes in the first column that the row leaves empty, and that is shown.
        let mut places = [MODEL, MEMORY_TREND].into_iter();
        match places.find(|&place| self.table.columns[place].width >= profile.len()) {
            Some(place) => cells[place] = text::line(profile, DIM),
            None => cells[HOLDERS] = text::line(format!("{profile} "), DIM),
        }
        cells[INDEX] = text::line(instance_name(gpu, instance), DIM);
        cells[BAR] = self.bar(instance.memory, &holders);
        cells[USED] = used_of_total(instance.memory);
        cells[BUSY] = known(instance.utilization_ratio.map(text::percent));
        cells[HOLDERS] = self.with_holders(mem::take(&mut cells[HOLDERS]), gpu, &holders);
        self.table.row(cells)
    }

    fn holder_row(&self, gpu: &GpuEntry, holder: &Holder) -> Line {
        let bar =
            (gpu.memory).map(|it| holders::own_bar(it, holder, self.table.columns[BAR].width));
        let mut cells: [Line; 10] = Default::default();
        cells[BAR] = bar.unwrap_or_default();
        cells[HOLDERS] = holders::list(slice::from_ref(holder), self.table.room_from(HOLDERS));
        self.table.row(cells)
    }

    fn bar(&self, memory: Option<MemoryEntry>, holders: &[Holder]) -> Line {
        let cells = self.table.columns[BAR].width;
        let has_colour = self.graphics == Graphics::Colour;
        memory.map_or_else(Line::default, |it| {
            holders::bar(it, holders, cells, has_colour)
        })
    }
}

/// Why a GPU has no figures.
fn state(gpu: &GpuEntry) -> Line {
    let (style, usual_reason) = match gpu.state.as_str() {
        "asleep" => (DIM, Some("reading it would wake it")),
        "released" => (WARNING, Some("the agent has closed the driver")),
        "unknown" => (WARNING, Some("the driver gives no readings")),
        "lost" | "missing" | "reset_required" | "not_answering" => (CRITICAL, None),
        _ => (WARNING, None),
    };
    let mut line = text::line(gpu.state.replace('_', " "), style);
    let reason = gpu.state_reason.as_deref().or(usual_reason);
    line.extend(reason.map(|reason| text::span(format!(": {reason}"), PLAIN)));
    line
}
