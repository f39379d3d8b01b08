//! Interprets valgrind's messages, which are the same in its text and in its XML.

use std::time::Duration;

use crate::client::records::report::MemoryErrorType::*;
use crate::client::records::report::ThreadErrorType::*;
use crate::model::report::FindingKind::*;
use crate::parse::lines::scan;
use crate::parse::tools::draft::Draft;
use crate::parse::tools::draft::EntryKind::{self, Finding, Memory, Thread};

pub(super) const FATAL_SIGNAL: &str = "Process terminating with default action of signal ";

const KINDS_BY_PREFIX: [(&str, EntryKind); 9] = [
    ("Mismatched free", Memory(InvalidFree)),
    ("Mismatched new/delete", Memory(InvalidFree)),
    ("Mismatched size", Memory(InvalidFree)),
    ("Jump to the invalid address", Finding(InvalidAccess)),
    (FATAL_SIGNAL, Finding(Signal)),
    ("Possible data race", Thread(DataRace)),
    ("Conflicting load", Thread(DataRace)),
    ("Conflicting store", Thread(DataRace)),
    ("Probably a race condition", Thread(RaceCondition)),
];

pub(super) fn new_draft(heading: &str, thread: Option<u32>, rank: Option<u32>) -> Draft {
    // The number of a loss record is dropped: it differs between processes with the same leak.
    let leak = heading.split_once(" in loss record ").map(|(leak, _)| leak);
    let mut draft = Draft::new(leak.unwrap_or(heading), rank);
    draft.thread = scan::thread_id(heading).or(thread);
    draft.address = scan::hex_after(heading, &[" at "]);
    draft.size = match leak {
        Some(leak) => scan::number(leak),
        None => scan::number_after(heading, " size "),
    };
    draft
}

/// Adds a line after the heading, which describes the address or labels the next stack.
pub(super) fn add_detail(draft: &mut Draft, text: &str) {
    const DESCRIPTIONS: [&str; 9] = [
        "Address 0x",
        "Location 0x",
        "declared at ",
        "Allocation context",
        "This conflicts with",
        "Access not within",
        "Bad permissions",
        "General Protection",
        "Integer divide",
    ];
    if scan::starts_with_any(text, &DESCRIPTIONS) {
        draft.describe(text);
        let address = scan::hex_after(text, &["Address ", " at address "]);
        draft.address = draft.address.or(address);
    }
    if !text.starts_with("Locks held") {
        draft.label(text);
    }
}

/// Returns `None` if the heading is not that of a known error.
pub(super) fn kind_of(draft: &Draft) -> Option<EntryKind> {
    const ACCESSES: [&str; 3] = ["Invalid read", "Invalid write", "Unaddressable"];
    const UNINITIALISED: [&str; 3] = [
        " uninitialised value",
        " uninitialised byte",
        "Uninitialised byte",
    ];
    const LOCKS: [&str; 5] = [" lock", " unlock", "rwlock", "mutex", "Mutex"];
    let heading = draft.heading();
    let position = (draft.description.lines())
        .find_map(|line| scan::after(line.strip_prefix("Address 0x")?, " is "))
        .unwrap_or_default();
    let kind = if let Some(kind) = scan::lookup_prefix(heading, &KINDS_BY_PREFIX) {
        kind
    } else if scan::starts_with_any(heading, &ACCESSES) || heading.contains(" unaddressable ") {
        access_kind(position, draft.size)
    } else if heading.starts_with("Invalid free") {
        let is_block_start = position.starts_with("0 bytes inside a block");
        let was_freed = is_block_start && position.ends_with("free'd");
        Memory(if was_freed { DoubleFree } else { InvalidFree })
    } else if scan::contains_any(heading, &UNINITIALISED) && !heading.starts_with("Use --") {
        Memory(UninitializedRead)
    } else if heading.ends_with(" lost") && heading.contains(" blocks are ") {
        Memory(MemoryLeak)
    } else if heading.ends_with(" blocks are still reachable") {
        Finding(StillReachable)
    } else if heading.contains(": lock order ") {
        Thread(Deadlock)
    } else if scan::contains_any(heading, &LOCKS) && !draft.stacks.is_empty() {
        Thread(InvalidLocking)
    } else {
        return None;
    };
    Some(kind)
}

/// An example of `position` is `4 bytes inside a block of size 16 free'd`.
fn access_kind(position: &str, size: Option<usize>) -> EntryKind {
    let end = size.and_then(|size| size.checked_add(scan::number(position)?));
    let block_size = scan::number_after::<usize>(position, " of size ");
    let crosses_end = end.zip(block_size).is_some_and(|(end, block)| end > block);
    let side = scan::after(position, " bytes ").filter(|side| !side.contains("unallocated"));
    match side.and_then(|side| side.split(' ').next()) {
        Some("inside") if position.ends_with("free'd") => Memory(UseAfterFree),
        Some("inside") if crosses_end => Memory(BufferOverflow),
        Some("after") => Memory(BufferOverflow),
        Some("before") => Memory(BufferUnderflow),
        _ => Finding(InvalidAccess),
    }
}

/// Parses the time since the start of the run: `DAYS:HOURS:MINUTES:SECONDS.MILLISECONDS`.
pub(super) fn elapsed(text: &str) -> Option<Duration> {
    let mut parts = text.trim().split([':', '.']).map(str::parse::<u32>);
    let mut milliseconds = 0;
    for unit in [86_400_000, 3_600_000, 60_000, 1000, 1] {
        milliseconds += unit * u64::from(parts.next()?.ok()?);
    }
    Some(Duration::from_millis(milliseconds))
}

/// Parses a number of occurrences, saturating at `u32::MAX`.
pub(super) fn occurrences(text: &str) -> Option<u32> {
    scan::number::<u64>(text).map(|count| count.try_into().unwrap_or(u32::MAX))
}
