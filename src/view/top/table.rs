//! Columns that give way, the least important first, when the terminal is narrow.

use super::text::{self, HEADING, Line, PLAIN};

/// The importance of a column that is never left out.
pub(super) const ALWAYS: u8 = u8::MAX;
/// A column of names is narrowed to this before any column is left out.
const LEAST_NAME_WIDTH: usize = 16;

/// A heading, if the rows have columns, and the rows.
#[derive(Default)]
pub(super) struct Section {
    pub heading: Option<Line>,
    pub rows: Vec<Line>,
}

pub(super) struct Column {
    title: String,
    /// 0 once the column has been left out.
    pub width: usize,
    is_figure: bool,
    importance: u8,
}

impl Column {
    pub fn names(title: &str, importance: u8) -> Self {
        Self {
            title: title.into(),
            width: title.len(),
            is_figure: false,
            importance,
        }
    }

    pub fn figures(title: &str, importance: u8) -> Self {
        Self {
            is_figure: true,
            ..Self::names(title, importance)
        }
    }

    /// A width of 0 leaves the column out.
    pub fn with_width(self, width: usize) -> Self {
        Self { width, ..self }
    }
}

pub(super) struct Table<const N: usize> {
    pub columns: [Column; N],
    gap: usize,
    room: usize,
}

impl<const N: usize> Table<N> {
    /// Leaves out columns until the rest fit in `room`. Only the last column is narrowed.
    pub fn fixed(columns: [Column; N], gap: usize, room: usize) -> Self {
        let mut table = Self { columns, gap, room };
        while table.width() > room && table.leave_one_out() {}
        table
    }

    /// Each column is as wide as its cells, if there is room for that.
    pub fn section(mut columns: [Column; N], rows: Vec<[Line; N]>, room: usize) -> Section {
        for row in &rows {
            for (column, cell) in columns.iter_mut().zip(row) {
                if column.width > 0 {
                    column.width = column.width.max(text::width(cell));
                }
            }
        }
        let gap = 2;
        let mut table = Self { columns, gap, room };
        while table.width() - table.slack() > room && table.leave_one_out() {}
        while table.width() > room && table.narrow_the_widest() {}
        Section {
            heading: Some(table.heading()),
            rows: rows.into_iter().map(|cells| table.row(cells)).collect(),
        }
    }

    fn width(&self) -> usize {
        self.start_of(N).saturating_sub(self.gap)
    }

    fn start_of(&self, position: usize) -> usize {
        let shown = self.columns[..position].iter().filter(|it| it.width > 0);
        shown.map(|column| column.width + self.gap).sum()
    }

    /// The cells from the start of a column to the end of the row.
    pub fn room_from(&self, position: usize) -> usize {
        self.room.saturating_sub(self.start_of(position))
    }

    fn slack(&self) -> usize {
        let names = self.columns.iter().filter(|it| !it.is_figure);
        (names.map(|it| it.width.saturating_sub(LEAST_NAME_WIDTH))).sum()
    }

    fn leave_one_out(&mut self) -> bool {
        let optional =
            (self.columns.iter_mut()).filter(|it| it.width > 0 && it.importance < ALWAYS);
        let least = optional.min_by_key(|column| column.importance);
        least.map(|column| column.width = 0).is_some()
    }

    fn narrow_the_widest(&mut self) -> bool {
        let names = self.columns.iter_mut();
        let names = names.filter(|it| !it.is_figure && it.width > LEAST_NAME_WIDTH);
        let widest = names.max_by_key(|column| column.width);
        widest.map(|column| column.width -= 1).is_some()
    }

    pub fn heading(&self) -> Line {
        let titles = self.columns.iter().map(|it| text::line(&it.title, PLAIN));
        self.row(titles).style(HEADING)
    }

    /// The last of `cells` may take the rest of the row, so a row can end early with a sentence.
    pub fn row(&self, cells: impl IntoIterator<Item = Line>) -> Line {
        let mut row = Line::default();
        let mut cells = cells.into_iter().enumerate().peekable();
        while let Some((position, cell)) = cells.next() {
            let column = &self.columns[position];
            let is_last = cells.peek().is_none();
            if is_last && (position + 1 < N || column.width > 0 && !column.is_figure) {
                row.extend(fit(cell, self.room_from(position)));
            } else if column.width > 0 {
                let cell = match column.is_figure {
                    true => text::cut(cell, column.width),
                    false => fit(cell, column.width),
                };
                let padding = column.width - text::width(&cell);
                let before = if column.is_figure { padding } else { 0 };
                row.push_span(text::spaces(before));
                row.extend(cell);
                row.push_span(text::spaces(
                    padding - before + self.gap * usize::from(!is_last),
                ));
            }
        }
        text::cut(row, self.room)
    }
}

/// A name is one span without spaces.
fn fit(cell: Line, room: usize) -> Line {
    match &cell.spans[..] {
        [name] if !name.content.contains(' ') => text::shorten(name, room),
        _ => text::cut(cell, room),
    }
}
