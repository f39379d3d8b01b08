//! The facts in a log, a snapshot or a record. `diagnose` decides which of them matter.

use super::block_map::{BlockMap, PoolId};
use crate::model::fault::{OomVictim, XidLine};
use crate::model::workload::ProcessInfo;

/// Every list is in the input's order.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Evidence {
    pub failures: Vec<FailedAllocation>,
    /// How many failures the input has, including any that `failures` leaves out.
    pub failure_count: u64,
    /// One map for each device.
    pub maps: Vec<BlockMap>,
    pub kills: Vec<OomVictim>,
    /// Slurm reported an OOM kill. Its message names no process.
    pub slurm_kill: bool,
    /// Repeats of an Xid on the same GPU are left out, unless they name a recovery action.
    pub xids: Vec<XidLine>,
}

impl Evidence {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn map_of(&self, device: Option<i32>) -> Option<&BlockMap> {
        self.maps.iter().find(|map| map.device == device)
    }

    /// The map with the most reserved bytes.
    pub fn largest_map(&self) -> Option<&BlockMap> {
        self.maps.iter().max_by_key(|map| map.reserved())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Framework {
    PyTorch,
    /// JAX and TensorFlow share XLA's allocator.
    Xla,
    CuPy,
    Rmm,
}

/// The reason that the allocator gives for a failure.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum AllocatorCause {
    #[default]
    NoMemory,
    /// A cap refused the request.
    Cap,
    /// Expandable segments ran out of virtual addresses.
    AddressSpace,
    /// Only a warning: the allocator goes on to try something else.
    Warning,
}

/// The figures at the moment of a failure, each at most [`super::block_map::MAX_BYTES`].
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct FailedAllocation {
    pub device: Option<i32>,
    pub framework: Option<Framework>,
    pub cause: AllocatorCause,
    pub request: Option<u64>,
    pub device_total: Option<u64>,
    pub device_free: Option<u64>,
    pub limit: Option<u64>,
    pub reserved: Option<u64>,
    pub active: Option<u64>,
    /// Free bytes in private pools that `active` includes, as PyTorch's message does.
    pub idle_in_private_pools: Option<u64>,
    pub stream: Option<u64>,
    pub pool: Option<PoolId>,
    /// The processes that the message lists.
    pub processes: ProcessesOnGpu,
    /// The allocator went on working, so the block map shows a later moment.
    pub map_is_later: bool,
    /// The number of the log's line.
    pub line: Option<u64>,
}

impl FailedAllocation {
    /// The cap, if it is below the device's size.
    pub fn binding_limit(&self) -> Option<u64> {
        self.limit
            .filter(|&limit| self.device_total.is_none_or(|total| limit < total))
    }

    pub fn is_error(&self) -> bool {
        self.cause != AllocatorCause::Warning
    }

    pub fn has_details(&self) -> bool {
        self.request.is_some() || self.cause == AllocatorCause::Cap
    }

    /// Whether both have the same request. Messages round it to two decimals.
    pub fn has_request_of(&self, other: &Self) -> bool {
        self.request
            .zip(other.request)
            .is_some_and(|(one, other)| one.abs_diff(other) <= one / 100)
    }

    /// A sort key: errors rank above warnings, and then reports with details above bare ones.
    pub fn informativeness(&self) -> (bool, bool) {
        (self.is_error(), self.has_details())
    }

    /// Fills in missing figures from another report of the same failure.
    pub fn fill_from(&mut self, other: &Self) {
        self.device = self.device.or(other.device);
        self.framework = self.framework.or(other.framework);
        self.request = self.request.or(other.request);
        self.device_total = self.device_total.or(other.device_total);
        self.device_free = self.device_free.or(other.device_free);
        self.limit = self.limit.or(other.limit);
        self.reserved = self.reserved.or(other.reserved);
        if self.active.is_none() {
            self.active = other.active;
            self.idle_in_private_pools = other.idle_in_private_pools;
        }
        if self.processes == ProcessesOnGpu::default() {
            self.processes = other.processes.clone();
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ProcessMemory {
    pub process: ProcessInfo,
    pub bytes: Option<u64>,
}

/// The processes on a GPU.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ProcessesOnGpu {
    /// The failing process's id as the driver lists it.
    pub own_pid: Option<u32>,
    /// All the GPU memory of the failing process.
    pub own_bytes: Option<u64>,
    /// Processes that are certainly not the failing one.
    pub neighbours: Vec<ProcessMemory>,
    /// One of these may be the failing process.
    pub unidentified: Vec<ProcessMemory>,
}
