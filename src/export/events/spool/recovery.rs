//! Scans the segments that an earlier run of the agent left.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader};

use super::folder::SpoolFolder;
use super::line::{self, EntryLine};
use super::quota::DiskUsage;
use super::state::{Spool, SpoolSegment};
use crate::export::events::sender::SenderId;
use crate::sync::Lock;

/// Gives the backlog to the reader, and returns the number for the next event.
pub(super) fn recover(spool: &Spool) -> io::Result<u64> {
    let folder = &spool.folder;
    let mut segments: VecDeque<SpoolSegment> = VecDeque::new();
    for first in folder.segments()? {
        // The file names show which numbers were used, even if their entries are gone.
        if let Some(previous) = segments.back_mut() {
            previous.end = first;
        }
        segments.push_back(scan_segment(folder, first)?);
    }
    let oldest = segments.front().map_or(0, |oldest| oldest.first);
    let cursor = folder.cursor()?.unwrap_or(0).max(oldest);
    let next_number = segments.back().map_or(0, |newest| newest.end).max(cursor);
    // An empty newest segment has the name that the next segment needs.
    if let Some(empty) = segments.pop_back_if(|newest| newest.first == next_number) {
        folder.remove_segment(empty.first);
    }
    let mut state = spool.state.locked();
    for segment in &segments {
        state.usage.add_all(&segment.usage);
    }
    spool
        .queue
        .state
        .locked()
        .counts
        .accept(next_number - cursor);
    state.segments = segments;
    state.cursor = cursor;
    state.is_recovered = true;
    spool.wake_reader.notify_one();
    Ok(next_number)
}

fn scan_segment(folder: &SpoolFolder, first: u64) -> io::Result<SpoolSegment> {
    let mut file = BufReader::new(File::open(folder.segment(first))?);
    let mut usage = DiskUsage::default();
    let mut end = first;
    let mut damaged_at_end = 0;
    let mut bytes = Vec::new();
    while line::read(&mut file, &mut bytes)? && !is_padding(&bytes) {
        if let Some(line) = EntryLine::parse(&bytes) {
            usage.add(SenderId(line.sender.to_owned()), bytes.len() as u64);
            end = end.max(line.number + 1);
            damaged_at_end = 0;
        } else {
            usage.bytes += bytes.len() as u64;
            damaged_at_end += u64::from(!bytes.trim_ascii().is_empty());
        }
    }
    // No later number shows how many events were lost at the end, so count one for each line.
    Ok(SpoolSegment {
        first,
        end: end + damaged_at_end,
        usage,
        is_open: false,
    })
}

/// Format 1 allows spaces after a segment's last entry, up to a multiple of 4 KiB.
fn is_padding(line: &[u8]) -> bool {
    line.len() < 4096 && line.iter().all(|&byte| byte == b' ')
}
