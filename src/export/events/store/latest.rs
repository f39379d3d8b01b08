//! The latest events in memory. An event pushes out only the oldest ones of its own part.

use std::collections::VecDeque;
use std::sync::Arc;

use strum::EnumCount;

use super::entry::{Entry, Part};
use crate::model::event_list::EventQuery;

const PART_BYTES: usize = 256 << 10;
pub(super) const MAX_BYTES: usize = PART_BYTES * Part::COUNT;
/// Well below what the client reads, and little work for the thread that answers.
const MAX_ANSWER_BYTES: usize = 256 << 10;

/// An entry under its number. Numbers rise with each arrival, and serve as cursors.
pub(super) type Numbered = (u64, Arc<Entry>);

#[derive(Default)]
pub(crate) struct Latest {
    parts: [PartEntries; Part::COUNT],
    last_number: u64,
    /// The highest number that is no longer kept.
    pub(super) pushed_out: u64,
}

#[derive(Default)]
struct PartEntries {
    /// Oldest first.
    entries: VecDeque<Numbered>,
    bytes: usize,
}

pub(crate) struct Found {
    /// In the order of their arrival.
    pub entries: Vec<Arc<Entry>>,
    numbers: Vec<u64>,
    pub cursor: u64,
    /// Events after the query's cursor are no longer kept.
    pub missed: bool,
}

impl Latest {
    /// The entry gets `number`, or the next one that is higher than all others.
    pub(super) fn push(&mut self, number: u64, entry: Arc<Entry>) {
        self.last_number = number.max(self.last_number + 1);
        let part = &mut self.parts[entry.part as usize];
        part.bytes += entry.bytes;
        part.entries.push_back((self.last_number, entry));
        while part.bytes > PART_BYTES
            && let Some((number, oldest)) = part.entries.pop_front()
        {
            part.bytes -= oldest.bytes;
            self.pushed_out = self.pushed_out.max(number);
        }
    }

    pub(super) fn last_number(&self) -> u64 {
        self.last_number
    }

    /// The entries with a higher number than `after`, in order.
    pub(super) fn after(&self, after: u64) -> Vec<Numbered> {
        let newer = self.parts.iter().flat_map(|part| {
            let first = part.entries.partition_point(|(number, _)| *number <= after);
            part.entries.range(first..)
        });
        let mut entries: Vec<_> = newer.cloned().collect();
        entries.sort_by_key(|(number, _)| *number);
        entries
    }

    pub fn find(&self, query: &EventQuery, is_listed: impl Fn(&Entry) -> bool) -> Found {
        let mut entries = self.after(query.after.unwrap_or(0));
        entries.retain(|(_, entry)| {
            query.since.is_none_or(|since| entry.time >= since)
                && (query.least_severity).is_none_or(|least| entry.severity >= least)
                && is_listed(entry)
        });
        let skipped = (query.limit).map_or(0, |limit| entries.len().saturating_sub(limit));
        let (numbers, entries) = entries.into_iter().skip(skipped).unzip();
        Found {
            entries,
            numbers,
            // The stored events may not have been read yet.
            cursor: self.last_number.max(query.after.unwrap_or(0)),
            missed: query.after.is_some_and(|after| after < self.pushed_out),
        }
    }
}

impl Found {
    /// Keeps the first entries, and moves the cursor to their end. Returns whether any were cut.
    pub fn cut_to_one_answer(&mut self) -> bool {
        let mut bytes = 0;
        let first_cut = self.entries.iter().position(|entry| {
            bytes += entry.bytes;
            bytes > MAX_ANSWER_BYTES
        });
        if let Some(first_cut) = first_cut {
            self.cursor = self.numbers[first_cut] - 1;
            self.entries.truncate(first_cut);
        }
        first_cut.is_some()
    }
}
