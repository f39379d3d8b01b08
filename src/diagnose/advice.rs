//! The steps that a finding can recommend. `view::advice` has their sentences.

use crate::model::oom::Framework;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Advice {
    NothingToChange,
    CheckShape,
    /// At least this many bytes less.
    UseLess(u64),
    ShardOrOffload,
    LookForLeak,
    ShrinkPrivatePools,
    RaiseCap(Option<Framework>),
    LookForHiddenCap,
    EnableExpandableSegments,
    AlreadyExpandable,
    PreallocateXlaPool,
    KeepSizesSteady,
    UseOneStream,
    NearlyFull,
    MoveNeighbours,
    CheckRankDevices,
    LookOutsideAllocator,
    UseFewerAddressRanges,
    RunWithAgent,
    CaptureBlockMap,
    GiveDeviceMemory,
    XlaDefaultCap,
    FailedOutsideAllocator,
    LeaveHeadroom,
    AskWithRequest,
    RecordHistory,
    RaiseHostMemory,
    UseLessHostMemory,
    ReadKernelLog,
    CheckXidIsTheJobs,
    ActOnXid(u32),
}

pub(crate) const HOST_OOM: [Advice; 2] = [Advice::RaiseHostMemory, Advice::UseLessHostMemory];
