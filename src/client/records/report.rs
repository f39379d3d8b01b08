//! What a debugger or a sanitizer found in one run.

use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// What a debugger or a sanitizer found in one run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DebuggingReport {
    /// Names the run. Every event of the report carries it.
    pub session_id: String,
    /// The tool that made the report.
    pub tool: DebuggingTool,
    /// How long the run took.
    pub duration: Duration,
    /// Invalid accesses, invalid frees and leaks.
    pub memory_errors: Vec<MemoryError>,
    /// Races and locking errors.
    pub thread_errors: Vec<ThreadError>,
    /// Stacks that belong to no error.
    pub stack_traces: Vec<StackTrace>,
    /// Stops at breakpoints.
    pub breakpoint_hits: Vec<BreakpointHit>,
    /// The tool's overhead in percent.
    pub performance_impact: Option<f64>,
    /// Where the tool's own output is. The agent passes it on as text and never opens it.
    pub raw_data_path: Option<PathBuf>,
}

/// The tool that made a report.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DebuggingTool {
    /// The GNU debugger.
    GDB,
    /// The LLVM debugger.
    LLDB,
    /// Any of valgrind's tools.
    Valgrind,
    /// ASan.
    AddressSanitizer,
    /// TSan.
    ThreadSanitizer,
    /// MSan.
    MemorySanitizer,
    /// Intel Inspector.
    IntelInspector,
    /// cuda-memcheck and its successor, compute-sanitizer.
    CudaMemcheck,
    /// Any other tool, by name.
    Custom(String),
}

impl fmt::Display for DebuggingTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::GDB => "GNU Debugger (GDB)",
            Self::LLDB => "LLVM Debugger (LLDB)",
            Self::Valgrind => "Valgrind",
            Self::AddressSanitizer => "AddressSanitizer",
            Self::ThreadSanitizer => "ThreadSanitizer",
            Self::MemorySanitizer => "MemorySanitizer",
            Self::IntelInspector => "Intel Inspector",
            Self::CudaMemcheck => "CUDA memcheck",
            Self::Custom(name) => return write!(f, "Custom({name})"),
        })
    }
}

/// An invalid access, an invalid free or a leak.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MemoryError {
    /// What went wrong.
    pub error_type: MemoryErrorType,
    /// The address that was accessed, freed or leaked.
    pub address: Option<usize>,
    /// Bytes accessed or leaked.
    pub size: Option<usize>,
    /// The stack at the error.
    pub stack_trace: StackTrace,
    /// The tool's description of the error.
    pub description: String,
}

/// The kind of a [`MemoryError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum MemoryErrorType {
    /// An access to memory that was already freed.
    UseAfterFree,
    /// A second free of one allocation.
    DoubleFree,
    /// Memory that was never freed.
    MemoryLeak,
    /// An access past the end of an allocation.
    BufferOverflow,
    /// An access before the start of an allocation.
    BufferUnderflow,
    /// A read of memory that was never written.
    UninitializedRead,
    /// A free of memory that was not allocated, or was allocated with another function.
    InvalidFree,
}

/// A race or a locking error.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ThreadError {
    /// What went wrong.
    pub error_type: ThreadErrorType,
    /// The threads involved, in the tool's numbering.
    pub thread_ids: Vec<u32>,
    /// The stack of each conflicting access.
    pub stack_traces: Vec<StackTrace>,
    /// The tool's description of the error.
    pub description: String,
}

/// The kind of a [`ThreadError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ThreadErrorType {
    /// Unsynchronised accesses to one location, one of them a write.
    DataRace,
    /// Threads that wait, or could wait, for each other.
    Deadlock,
    /// Any other dependence on timing.
    RaceCondition,
    /// Misuse of a lock.
    InvalidLocking,
}

/// One thread's stack.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StackTrace {
    /// Innermost first.
    pub frames: Vec<StackFrame>,
    /// The thread, in the tool's numbering.
    pub thread_id: Option<u32>,
}

/// One call in a [`StackTrace`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StackFrame {
    /// The function's name.
    pub function: String,
    /// Its source file.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
    /// The program counter.
    pub address: Option<usize>,
}

/// A stop at a breakpoint.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BreakpointHit {
    /// Where the breakpoint is.
    pub location: String,
    /// The number of hits.
    pub hit_count: u32,
    /// The stack at the stop.
    pub stack_trace: StackTrace,
    /// The time of the hit.
    pub timestamp: SystemTime,
}
