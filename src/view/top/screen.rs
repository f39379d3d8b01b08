//! The whole screen: health on the first row, a page, and the keys on the last row.

use std::time::Duration;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier};
use strum::VariantArray;

use super::gpu_columns::{Graphics, short_model};
use super::gpus::{self, Depth};
use super::navigation::{Navigation, Page};
use super::readings::{Readings, WithoutAgent};
use super::table::Section;
use super::text::{self, BOLD, CRITICAL, DIM, HEADING, Line, PLAIN, WARNING};
use super::{health, lists, overview};
use crate::view::node::NodeDocument;

/// New figures are due every second.
const OLD_AFTER: Duration = Duration::from_secs(4);

pub(crate) struct Screen<'a> {
    /// `None` until the first have arrived.
    pub readings: Option<&'a Readings>,
    pub age: Duration,
    /// Why the agent that gave the readings has given no newer ones.
    pub agent_lost: Option<WithoutAgent>,
    pub has_colour: bool,
}

impl Screen<'_> {
    pub fn draw(&self, navigation: &mut Navigation, buffer: &mut Buffer) {
        let area = buffer.area;
        let lines = self.lines(navigation, area.width.into(), area.height.into());
        for (y, line) in (area.top()..area.bottom()).zip(lines) {
            buffer.set_style(
                Rect {
                    y,
                    height: 1,
                    ..area
                },
                line.style,
            );
            buffer.set_line(area.x, y, &line, area.width);
        }
        if !self.has_colour {
            (buffer.content.iter_mut()).for_each(|cell| cell.fg = Color::Reset);
        }
    }

    fn lines(&self, navigation: &mut Navigation, room: usize, height: usize) -> Vec<Line> {
        let Some(readings) = self.readings else {
            return vec![text::line("waiting for the first readings; q quits", DIM)];
        };
        let mut lines = vec![title(&readings.node, room)];
        lines.extend(health::notice(readings).map(|line| text::cut(line, room)));
        let warning = self.age_warning();
        let for_page = height.saturating_sub(lines.len() + usize::from(warning.is_some()) + 1);
        let graphics = match self.has_colour {
            true => Graphics::Colour,
            false => Graphics::Monochrome,
        };
        let keys = match section(navigation.page, readings, room, graphics) {
            None => {
                let overview = overview::page(readings, room, for_page, graphics);
                lines.extend(overview.lines);
                keys(navigation.page, &overview.hidden, Line::default(), room)
            }
            Some(Section { heading, rows }) => {
                let heading = heading.filter(|_| for_page > 1);
                let for_rows = for_page - usize::from(heading.is_some());
                let window = navigation.window(rows.len(), for_rows);
                let position = match window.len() < rows.len() {
                    true => format!(" ↑↓ {}-{} of {}", window.start + 1, window.end, rows.len()),
                    false => String::new(),
                };
                lines.extend(heading);
                lines.extend_from_slice(&rows[window]);
                keys(navigation.page, &[], text::line(position, BOLD), room)
            }
        };
        if let Some(warning) = warning {
            // Old figures lose their colours, so that an old "healthy" is not green.
            let spans = lines.iter_mut().flat_map(|line| &mut line.spans);
            spans.for_each(|span| span.style = DIM);
            lines.insert(0, warning);
        }
        lines.resize(height.saturating_sub(1).max(1), Line::default());
        lines.push(keys);
        lines
    }

    fn age_warning(&self) -> Option<Line> {
        let cause = match self.agent_lost {
            Some(cause) => cause.sentence(),
            None if self.age >= OLD_AFTER => "no new readings",
            None => return None,
        };
        let age = text::age(self.age.as_secs());
        let sentence = format!("{cause}: these figures are {age} old");
        Some(Line::styled(sentence, CRITICAL.patch(HEADING)))
    }
}

/// `None` for the overview.
fn section(page: Page, readings: &Readings, room: usize, graphics: Graphics) -> Option<Section> {
    let node = &readings.node;
    let (section, if_empty) = match page {
        Page::Overview => return None,
        Page::Health => (health::full(node, room, |_| true), "no source has answered"),
        Page::Gpus => (
            gpus::section(readings, room, Depth::Identities, graphics),
            "no GPU is known",
        ),
        Page::Processes => (lists::processes(node, room), "no process is known"),
        Page::Allocators if node.pools.is_none() => (
            Section::default(),
            "allocators send their figures only to an agent",
        ),
        Page::Allocators => (
            lists::allocators(node, room),
            "no job sends its allocator's figures; `vramscope run` makes a job do so",
        ),
        Page::Events if readings.events.is_none() => {
            (Section::default(), "no agent has given its events")
        }
        Page::Events => (lists::events(readings, room, true), "no recent events"),
    };
    Some(match section.rows.is_empty() {
        true => Section {
            heading: None,
            rows: text::paragraph(Line::default(), if_empty, room),
        },
        false => section,
    })
}

/// The headline, and as much about the node as fits beside it.
fn title(node: &NodeDocument, room: usize) -> Line {
    let headline = text::cut(health::headline(node), room);
    let model = node.gpus.first().and_then(short_model);
    let is_shared = |model: &&str| (node.gpus.iter()).all(|it| short_model(it) == Some(model));
    let driver = node.gpus.iter().find_map(|gpu| gpu.driver_version.as_ref());
    let facts = [
        Some(node.node.clone()),
        model.filter(is_shared).map(str::to_owned),
        node.host_memory.map(|it| {
            let [used, total] = [it.used_bytes, it.total_bytes].map(text::gibibytes);
            format!("host {used}/{total} GiB")
        }),
        driver.map(|version| format!("driver {version}")),
        Some(node.time.format("%T UTC").to_string()),
    ];
    let mut right = Line::default();
    for fact in facts.into_iter().flatten() {
        let style = if right.spans.is_empty() { BOLD } else { DIM };
        let fact = text::line(format!("  {fact}"), style);
        if text::width(&headline) + text::width(&right) + text::width(&fact) > room {
            break;
        }
        right.extend(fact);
    }
    text::spread(headline, right, room)
}

/// The pages with their keys and their `hidden` rows. Where that is too long, only the keys.
fn keys(current: Page, hidden: &[(Page, usize)], position: Line, room: usize) -> Line {
    let with_names = |has_names: bool, gap: usize| {
        let mut line = Line::default();
        let pages = Page::VARIANTS.iter().map(|&page| (Some(page), page.into()));
        for (page, name) in pages.chain([(None, "quit")]) {
            let style = if page == Some(current) {
                HEADING
            } else {
                PLAIN
            };
            let (key, rest) = str::split_at(name, 1);
            line.push_span(text::spaces(if line.spans.is_empty() { 0 } else { gap }));
            line.push_span(text::span(
                key,
                style.add_modifier(Modifier::BOLD | Modifier::UNDERLINED),
            ));
            line.push_span(text::span(if has_names { rest } else { "" }, style));
            let count = hidden
                .iter()
                .find(|(own, count)| Some(*own) == page && *count > 0);
            line.extend(count.map(|(_, count)| text::span(format!("+{count}"), WARNING)));
        }
        line
    };
    let mut choices = [with_names(true, 2), with_names(true, 1)].into_iter();
    let fitting = choices.find(|line| text::width(line) + text::width(&position) <= room);
    text::spread(
        fitting.unwrap_or_else(|| with_names(false, 1)),
        position,
        room,
    )
}
