//! Which page is shown, and how far it is scrolled.

use strum::{IntoStaticStr, VariantArray};

/// A page's key is the first letter of its name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Page {
    #[default]
    Overview,
    Health,
    Gpus,
    Processes,
    Allocators,
    Events,
}

impl Page {
    pub fn with_key(key: char) -> Option<Self> {
        let mut pages = Self::VARIANTS.iter().copied();
        pages.find(|page| <&str>::from(page).starts_with(key))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Move {
    Open(Page),
    /// Each of these goes backwards if it is negative.
    Pages(isize),
    Rows(isize),
    Screens(isize),
}

#[derive(Debug, Default)]
pub(crate) struct Navigation {
    pub(super) page: Page,
    first_row: usize,
    /// As last drawn.
    rows_shown: usize,
}

impl Navigation {
    pub fn apply(&mut self, step: Move) {
        match step {
            Move::Open(page) => (self.page, self.first_row) = (page, 0),
            Move::Pages(count) => {
                let position =
                    (self.page as isize + count).rem_euclid(Page::VARIANTS.len() as isize);
                self.apply(Move::Open(Page::VARIANTS[position.unsigned_abs()]));
            }
            Move::Rows(count) => self.first_row = self.first_row.saturating_add_signed(count),
            Move::Screens(count) => self.apply(Move::Rows(count * self.rows_shown as isize)),
        }
    }

    /// The rows to show of `total`, in a window of `height`.
    pub(super) fn window(&mut self, total: usize, height: usize) -> std::ops::Range<usize> {
        self.rows_shown = height;
        self.first_row = self.first_row.min(total.saturating_sub(height));
        self.first_row..total.min(self.first_row + height)
    }
}
