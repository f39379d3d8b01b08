//! The sections that list processes, allocators and events.

use std::cmp::Reverse;

use super::readings::Readings;
use super::table::{ALWAYS, Column, Section, Table};
use super::text::{self, DIM, HEADING, Line, PLAIN, WARNING, known};
use crate::view::node::NodeDocument;
use crate::view::node::gpu::GpuEntry;
use crate::view::node::holder::WorkloadEntry;

fn workload(workload: Option<&WorkloadEntry>) -> Line {
    let name = workload.and_then(WorkloadEntry::name);
    name.map_or_else(|| text::line("-", DIM), |name| text::line(name, PLAIN))
}

/// Says which GPUs' processes may be missing. A GPU that is asleep has none.
fn gaps(gpus: &[GpuEntry]) -> impl Iterator<Item = String> {
    let named = |is_meant: fn(&GpuEntry) -> bool| {
        let meant = gpus.iter().filter(|gpu| is_meant(gpu));
        Vec::from_iter(meant.map(|gpu| gpu.index.to_string()))
    };
    let unlisted = match &named(|gpu| gpu.processes.is_none() && gpu.state != "asleep")[..] {
        [] => None,
        [one] => Some(format!("GPU {one} does not list its processes")),
        all => Some(format!(
            "GPUs {} do not list their processes",
            all.join(", ")
        )),
    };
    let partial = match &named(|gpu| gpu.processes.iter().any(|list| list.is_partial))[..] {
        [] => None,
        [one] => Some(format!("the list of GPU {one} may be incomplete or old")),
        all => Some(format!(
            "the lists of GPUs {} may be incomplete or old",
            all.join(", ")
        )),
    };
    unlisted.into_iter().chain(partial)
}

/// The largest first. The gaps come before them, where a short terminal still shows them.
pub(super) fn processes(node: &NodeDocument, room: usize) -> Section {
    let mut processes = Vec::new();
    let mut notes = Vec::new();
    for (gpu, list) in (node.gpus.iter()).filter_map(|it| Some((it.index, it.processes.as_ref()?)))
    {
        processes.extend(list.largest.iter().map(|process| (gpu, process)));
        if list.omitted > 0 {
            notes.push(format!("GPU {gpu} has {} smaller processes", list.omitted));
        }
    }
    processes.sort_by_key(|(_, process)| Reverse(process.memory_bytes));
    let rows = processes.into_iter().map(|(gpu, process)| {
        let place = match process.gpu_instance {
            Some(instance) => format!("{gpu}/{instance}"),
            None => gpu.to_string(),
        };
        let owner = process.workload.as_ref();
        let container = owner.and_then(|it| it.container.as_deref());
        [
            text::line(place, PLAIN),
            known(Some(process.pid)),
            known(process.name.as_ref()),
            known(process.memory_bytes.map(text::size)),
            known(process.utilization_ratio.map(text::percent)),
            workload(owner),
            text::line(container.unwrap_or_default(), DIM),
        ]
    });
    let rows = Vec::from_iter(rows);
    let mut container = Column::names("CONTAINER", 0);
    if rows.iter().all(|[.., container]| container.width() == 0) {
        container.width = 0;
    }
    let columns = [
        Column::figures("GPU", ALWAYS),
        Column::figures("PID", ALWAYS),
        Column::names("PROCESS", 2),
        Column::figures("MEMORY", ALWAYS),
        Column::figures("BUSY", 1),
        Column::names("POD OR JOB", ALWAYS),
        container,
    ];
    let mut section = Table::section(columns, rows, room);
    let gaps = gaps(&node.gpus).flat_map(|gap| text::paragraph(Line::default(), &gap, room));
    section.rows.splice(..0, gaps);
    (section.rows).extend(notes.iter().map(|note| text::line(note, DIM)));
    section
}

pub(super) fn allocators(node: &NodeDocument, room: usize) -> Section {
    let Some(pools) = &node.pools else {
        return Section::default();
    };
    let size = |bytes: Option<u64>| known(bytes.map(text::size));
    let rows = pools.largest.iter().map(|pool| {
        let gpu = (node.gpus.iter()).find(|gpu| Some(&gpu.hw_id) == pool.hw_id.as_ref());
        let failures = match pool.ooms_total {
            Some(count @ 1..) => text::line(count.to_string(), WARNING),
            count => known(count),
        };
        [
            known(gpu.map(|gpu| gpu.index)),
            text::line(&pool.source, PLAIN),
            text::line(&pool.device, PLAIN),
            size(pool.reserved_bytes),
            size(pool.active_bytes),
            size(pool.peak_bytes),
            size(pool.stranded_bytes),
            size(pool.largest_free_block_bytes),
            known(pool.retries_total),
            failures,
            workload(pool.workload.as_ref()),
        ]
    });
    let columns = [
        Column::figures("GPU", ALWAYS),
        Column::names("ALLOCATOR", ALWAYS),
        Column::figures("DEVICE", 0),
        Column::figures("RESERVED", ALWAYS),
        Column::figures("LIVE", ALWAYS),
        Column::figures("PEAK", 3),
        Column::figures("STRANDED", 4),
        Column::figures("LARGEST FREE", 1),
        Column::figures("RETRIES", 2),
        Column::figures("OOMS", 6),
        Column::names("POD OR JOB", ALWAYS),
    ];
    let mut section = Table::section(columns, rows.collect(), room);
    if pools.omitted > 0 {
        let note = format!("there are {} smaller pools", pools.omitted);
        section.rows.push(text::line(note, DIM));
    }
    section
}

/// The newest first. Unless it `is_wrapped`, an event has one row.
pub(super) fn events(readings: &Readings, room: usize, is_wrapped: bool) -> Section {
    let mut rows = Vec::new();
    for event in readings.events.iter().flatten() {
        let age = text::age_at(event.time, readings.node.time);
        let severity = format!("{:5.5} ", event.severity.to_lowercase());
        let mut lead = text::line(format!("{age:>4} "), PLAIN);
        lead.push_span(text::span(severity, text::style_of(&event.severity)));
        let sentence = match event.workload.name() {
            Some(name) if !event.body.contains(&name) => format!("[{name}] {}", event.body),
            _ => event.body.clone(),
        };
        if is_wrapped {
            rows.extend(text::paragraph(lead, &sentence, room));
        } else {
            lead.push_span(text::span(sentence, PLAIN));
            rows.push(text::cut(lead, room));
        }
    }
    Section {
        heading: Some(Line::styled(" AGE LEVEL EVENT", HEADING)),
        rows,
    }
}
