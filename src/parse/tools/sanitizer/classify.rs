//! Reads the kind of a sanitizer's finding from its description.

use crate::client::records::report::MemoryErrorType::*;
use crate::client::records::report::ThreadErrorType::*;
use crate::model::report::FindingKind::*;
use crate::parse::lines::scan;
use crate::parse::tools::builder::Tool;
use crate::parse::tools::draft::Draft;
use crate::parse::tools::draft::EntryKind::{self, Finding, Memory, Thread};

const SIGNALS: [&str; 6] = ["SEGV", "BUS", "FPE", "ILL", "ABRT", "TRAP"];

pub(super) fn kind_of(tool: Tool, draft: &Draft) -> EntryKind {
    let heading = draft.heading();
    let name = heading.split([' ', ':']).next().unwrap_or_default();
    let is_overflow = name.ends_with("-overflow") && !name.contains("alloc");
    match name {
        _ if SIGNALS.contains(&name) => Finding(Signal),
        "stack-overflow" => Finding(StackOverflow),
        _ if tool == Tool::UndefinedBehavior => Finding(UndefinedBehavior),
        _ if tool == Tool::Leak && heading.contains(" leak") => Memory(MemoryLeak),
        "heap-use-after-free" => Memory(UseAfterFree),
        "stack-buffer-underflow" => Memory(BufferUnderflow),
        _ if is_overflow && is_before_start(&draft.description) => Memory(BufferUnderflow),
        _ if is_overflow => Memory(BufferOverflow),
        "use-of-uninitialized-value" => Memory(UninitializedRead),
        _ if heading.starts_with("attempting double-free") || name == "double-free" => {
            Memory(DoubleFree)
        }
        "bad-free" | "invalid-free" | "alloc-dealloc-mismatch" | "new-delete-type-mismatch" => {
            Memory(InvalidFree)
        }
        _ if heading.starts_with("attempting free on address") => Memory(InvalidFree),
        "stack-use-after-return"
        | "stack-use-after-scope"
        | "use-after-poison"
        | "unknown-crash"
        | "tag-mismatch" => Finding(InvalidAccess),
        _ if heading.starts_with("data race") => Thread(DataRace),
        _ if heading.starts_with("race on ") => Thread(RaceCondition),
        "lock-order-inversion" => Thread(Deadlock),
        _ if tool == Tool::Thread && heading.contains(" mutex") => Thread(InvalidLocking),
        _ => Finding(Other),
    }
}

/// ASan calls both directions "overflow". For an address between two globals, the nearer decides.
fn is_before_start(description: &str) -> bool {
    let distances = description.lines().filter_map(|line| {
        let position = scan::after(line, " is located ")?;
        let side = scan::after(position, " bytes ")?;
        let is_before = scan::starts_with_any(side, &["to the left", "before"]);
        Some((scan::number::<u64>(position)?, is_before))
    });
    distances.min().is_some_and(|(_, is_before)| is_before)
        || description.contains("underflows this variable")
            && !description.contains("overflows this variable")
}
