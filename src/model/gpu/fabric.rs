//! A GPU's membership of an NVLink fabric, which NVSwitches form in one node or across a rack.

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fabric {
    pub state: FabricState,
    /// GPUs with the same cluster and clique can reach each other. Both are known only once the GPU
    /// is registered, and a fabric within one node has no cluster.
    pub cluster: Option<String>,
    pub clique: Option<u32>,
    pub health: Option<FabricHealth>,
    /// The conditions that the driver can report, and whether each holds.
    pub conditions: Vec<(FabricCondition, bool)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum FabricState {
    NotStarted,
    InProgress,
    Registered,
    Failed,
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum FabricHealth {
    Healthy,
    Unhealthy,
    LimitedCapacity,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum FabricCondition {
    DegradedBandwidth,
    RouteRecovery,
    RouteUnhealthy,
    AccessTimeoutRecovery,
    IncorrectConfiguration,
    NoPartition,
}
