//! Reads a finding's kind, address and size from its description, which text and XML share.

use crate::client::records::report::MemoryErrorType::*;
use crate::client::records::report::ThreadErrorType::*;
use crate::model::report::FindingKind::*;
use crate::parse::lines::scan;
use crate::parse::tools::draft::Draft;
use crate::parse::tools::draft::EntryKind::{self, Finding, Memory, Thread};

/// A global address below this is a null pointer, however far away the nearest allocation is.
const NULL_PAGE_BYTES: usize = 4096;

const KINDS_BY_PREFIX: [(&str, EntryKind); 10] = [
    ("Program hit ", Finding(CudaApiError)),
    ("Use-after-free", Memory(UseAfterFree)),
    ("Potential invalid ", Finding(InvalidAccess)),
    ("Use-before-alloc", Finding(InvalidAccess)),
    ("Leaked ", Memory(MemoryLeak)),
    ("Uninitialized ", Memory(UninitializedRead)),
    ("Unused ", Finding(UnusedMemory)),
    ("Barrier error", Finding(BarrierError)),
    ("Deadlock detected", Thread(Deadlock)),
    ("Stack overflow", Finding(StackOverflow)),
];

pub(super) fn fill_address_and_size(draft: &mut Draft) {
    const IN_DETAILS: [&str; 3] = ["Address ", "Access to ", "Access at "];
    const IN_HEADING: [&str; 4] = [" bytes at ", "__shared__ ", " allocation ", " access to "];
    let heading = draft.heading();
    let address = scan::hex_after(&draft.description, &IN_DETAILS)
        .or_else(|| scan::hex_after(heading, &IN_HEADING));
    let size =
        scan::number_after(heading, " of size ").or_else(|| scan::number_after(heading, "Leaked "));
    draft.address = draft.address.or(address);
    draft.size = draft.size.or(size);
}

/// Returns `None` if the heading is not that of a known error.
pub(super) fn kind_of(draft: &Draft) -> Option<EntryKind> {
    let heading = draft.heading();
    let is_invalid_access = heading.starts_with("Invalid __")
        || heading.starts_with("Invalid ") && heading.contains(" of size ");
    if scan::contains_any(heading, &["Race reported between", " hazard detected"]) {
        Some(Thread(DataRace))
    } else if is_invalid_access {
        Some(access_kind(draft))
    } else if heading.starts_with("Malloc/Free error") {
        Some(heap_error_kind(heading))
    } else if heading.starts_with("Host API ") && draft.description.contains("ninitialized") {
        Some(Memory(UninitializedRead))
    } else {
        scan::lookup_prefix(heading, &KINDS_BY_PREFIX)
    }
}

fn heap_error_kind(heading: &str) -> EntryKind {
    if heading.contains("Double free") {
        Memory(DoubleFree)
    } else if heading.contains("Invalid pointer") {
        Memory(InvalidFree)
    } else {
        Finding(Other)
    }
}

fn access_kind(draft: &Draft) -> EntryKind {
    let text = &draft.description;
    let is_low = draft.address.is_some_and(|at| at < NULL_PAGE_BYTES);
    if text.contains("misaligned") {
        Finding(MisalignedAccess)
    } else if !text.contains("out of bounds") || is_low && text.contains("__global__") {
        Finding(InvalidAccess)
    } else if text.contains("before the nearest allocation") {
        Memory(BufferUnderflow)
    } else {
        Memory(BufferOverflow)
    }
}
