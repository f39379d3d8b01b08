//! The partitions of a GPU in MIG mode.

use serde::{Deserialize, Serialize};

use super::id::GpuId;
use super::readings::{Memory, Profile};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mig {
    pub enabled: bool,
    /// The whole GPU's compute slices, which is the most instances that it can have.
    pub slices: Option<u32>,
    pub instances: Vec<MigInstance>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MigIdentity {
    /// With its `MIG-` prefix.
    pub uuid: GpuId,
    /// Such as `3g.40gb`, or `1c.3g.40gb` for a part of one.
    pub profile: Option<String>,
    pub gpu_instance: u32,
    pub compute_instance: u32,
    /// The GPU instance's profile id. The driver gives it only to privileged callers.
    pub profile_id: Option<u32>,
    /// The GPU instance's first memory slice. This also needs privileges.
    pub placement_start: Option<u32>,
}

impl MigIdentity {
    /// The profile without the compute instance's prefix: `3g.40gb` for `1c.3g.40gb`.
    pub fn gpu_instance_profile(&self) -> Option<&str> {
        let profile = self.profile.as_deref()?;
        Some(profile.split_once("c.").map_or(profile, |(_, rest)| rest))
    }
}

/// The compute slices in a profile's name: 3 for `3g.40gb`, and 1 for `1c.3g.40gb`.
pub(crate) fn compute_slices(profile: &str) -> Option<u32> {
    profile.split_once(['c', 'g'])?.0.parse().ok()
}

/// A compute instance. Memory and profile are those of its GPU instance, which several may share.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct MigInstance {
    pub identity: MigIdentity,
    pub memory: Option<Memory>,
    pub profile: Option<Profile>,
    pub process_count: Option<u32>,
}
