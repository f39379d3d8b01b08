//! GPU and memory telemetry: the records that the vramscope agent takes, a [`Pool`] that derives
//! them from an application's allocations, and a [`Reporter`] that sends them.
//!
//! Depend on the crate with `default-features = false` to leave out the agent and its
//! dependencies.

mod client;
mod sync;

#[cfg(feature = "agent")]
mod agent;
#[cfg(feature = "agent")]
mod cli;
#[cfg(feature = "agent")]
mod diagnose;
#[cfg(feature = "agent")]
mod events;
#[cfg(feature = "agent")]
mod export;
#[cfg(all(fuzzing, feature = "agent"))]
pub mod fuzzing;
#[cfg(feature = "agent")]
mod ingest;
#[cfg(feature = "agent")]
mod launch;
#[cfg(feature = "agent")]
mod metrics;
#[cfg(feature = "agent")]
mod model;
#[cfg(feature = "agent")]
mod monitor;
#[cfg(feature = "agent")]
mod parse;
#[cfg(feature = "agent")]
mod server;
#[cfg(feature = "agent")]
mod settings_file;
#[cfg(feature = "agent")]
mod source;
#[cfg(feature = "agent")]
mod state;
#[cfg(feature = "agent")]
mod tls;
#[cfg(feature = "agent")]
mod view;

pub use client::pool::{Allocation, AllocationId, LiveAllocation, Pool, PoolError};
pub use client::records::device::{
    ComputeDevice, DeviceId, DeviceSnapshot, DeviceType, GpuError, ParseDeviceIdError,
};
pub use client::records::memory::{
    MemoryFragmentationSnapshot, MemoryPressureLevel, MemoryPressureSnapshot,
};
pub use client::records::report::{
    BreakpointHit, DebuggingReport, DebuggingTool, MemoryError, MemoryErrorType, StackFrame,
    StackTrace, ThreadError, ThreadErrorType,
};
pub use client::reporter::{QueueFull, Reporter};
#[cfg(feature = "agent")]
pub use source::gpu::nvidia::NvmlDevice;

#[cfg(feature = "agent")]
#[doc(hidden)]
pub use cli::run_command_line;
