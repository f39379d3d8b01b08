//! The first page, which shares the terminal's rows among all sections.

use super::gpu_columns::Graphics;
use super::gpus::{self, Depth};
use super::navigation::Page;
use super::readings::Readings;
use super::table::Section;
use super::text::Line;
use super::{charts, health, lists};

/// Further rows for the GPUs must leave each other section this many, if it has them.
const FAIR_ROWS: usize = 3;
/// More events than these would only push the charts off the page.
const LATEST_EVENTS: usize = 8;

pub(super) struct Overview {
    pub lines: Vec<Line>,
    /// How many rows of each page are not shown.
    pub hidden: Vec<(Page, usize)>,
}

struct Part {
    page: Page,
    section: Section,
    shown: usize,
}

impl Part {
    /// With the heading, which is shown only above a row.
    fn height_with(&self, rows: usize) -> usize {
        let rows = rows.min(self.section.rows.len());
        rows + usize::from(rows > 0 && self.section.heading.is_some())
    }

    /// Shows up to `rows`, as far as the `free` rows allow.
    fn grow_to(&mut self, rows: usize, free: &mut usize) {
        while self.shown < rows.min(self.section.rows.len()) {
            let cost = self.height_with(self.shown + 1) - self.height_with(self.shown);
            let Some(left) = free.checked_sub(cost) else {
                return;
            };
            (*free, self.shown) = (left, self.shown + 1);
        }
    }
}

pub(super) fn page(
    readings: &Readings,
    room: usize,
    height: usize,
    graphics: Graphics,
) -> Overview {
    let node = &readings.node;
    let part = |page, section| Part {
        page,
        section,
        shown: 0,
    };
    let mut health = part(Page::Health, health::brief(node, room));
    let mut processes = part(Page::Processes, lists::processes(node, room));
    let mut allocators = part(Page::Allocators, lists::allocators(node, room));
    let mut events = part(Page::Events, lists::events(readings, room, false));
    let mut others = [&mut health, &mut processes, &mut events, &mut allocators];

    let for_others: usize = others.iter().map(|it| it.height_with(FAIR_ROWS)).sum();
    let table = |depth| gpus::section(readings, room, depth, graphics);
    let with_instances = table(Depth::Instances);
    let all_rows = with_instances.rows.len();
    let deeper = [table(Depth::Workloads), with_instances].into_iter();
    let mut deeper = deeper.filter(|section| section.rows.len() + for_others < height);
    let mut gpus = part(
        Page::Gpus,
        deeper.next().unwrap_or_else(|| table(Depth::Gpus)),
    );

    let mut free = height;
    gpus.grow_to(usize::MAX, &mut free);
    for rows in 1..=height {
        for part in &mut others {
            if part.page != Page::Events || rows <= LATEST_EVENTS {
                part.grow_to(rows, &mut free);
            }
        }
    }

    let hidden_gpu_rows = all_rows.saturating_sub(gpus.shown);
    let parts = [health, gpus, processes, allocators, events];
    let headings = parts
        .iter()
        .filter(|it| it.height_with(it.shown) > it.shown);
    let spare = free.checked_sub(headings.count());
    let mut overview = Overview {
        lines: Vec::new(),
        hidden: Vec::new(),
    };
    for Part {
        page,
        section,
        shown,
    } in parts
    {
        let hidden = match page {
            Page::Gpus => hidden_gpu_rows,
            _ => section.rows.len() - shown,
        };
        overview.hidden.push((page, hidden));
        if let Some(heading) = section.heading.filter(|_| shown > 0) {
            overview.lines.extend(spare.map(|_| Line::default()));
            overview.lines.push(heading);
        }
        overview.lines.extend(section.rows.into_iter().take(shown));
        if let (Page::Gpus, Some(rows)) = (page, spare) {
            overview.lines.extend(charts::grid(readings, room, rows));
        }
    }
    overview
}
