//! The JSON of `GET /v1/node` and `top --json`. `docs/top.md` has its keys.
//!
//! `top` may be older than the agent, so names are read as text and unknown keys are ignored.

pub(crate) mod gpu;
pub(crate) mod health;
pub(crate) mod holder;
pub(crate) mod pool;

use chrono::{DateTime, SubsecRound, Utc};
use serde::{Deserialize, Serialize};

use self::gpu::GpuEntry;
use self::health::{HealthEntry, SourceEntry};
use self::pool::PoolList;
use super::health::report::HealthReport;
use crate::model::node::Node;

/// Raised only if a key is removed or changes its meaning.
pub(crate) const VERSION: u64 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct NodeDocument {
    pub version: u64,
    pub node: String,
    pub time: DateTime<Utc>,
    pub health: HealthEntry,
    pub sources: Vec<SourceEntry>,
    pub host_memory: Option<HostMemoryEntry>,
    pub gpus: Vec<GpuEntry>,
    /// `None` without an agent, which is what jobs send them to.
    pub pools: Option<PoolList>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct HostMemoryEntry {
    pub total_bytes: u64,
    pub used_bytes: u64,
}

impl NodeDocument {
    pub fn of(node: &Node) -> Self {
        let gpus = (node.gpus.iter()).map(|gpu| GpuEntry::of(gpu, &node.workloads));
        Self {
            version: VERSION,
            node: node.name.clone(),
            time: node.time.trunc_subsecs(3),
            health: HealthEntry::of(&HealthReport::of(node)),
            sources: node.sources.iter().map(SourceEntry::of).collect(),
            host_memory: node.host.memory.map(|memory| HostMemoryEntry {
                total_bytes: memory.total,
                used_bytes: memory.used(),
            }),
            gpus: gpus.collect(),
            pools: (node.activity.as_ref()).map(|it| PoolList::of(&it.producers, &node.gpus)),
        }
    }
}
