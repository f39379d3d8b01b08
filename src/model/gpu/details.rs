//! What changes slowly or costs more to read: limits, links and the health of the memory.

use serde::{Deserialize, Serialize};

use super::readings::{Clocks, Traffic};

/// Units are base units.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct GpuDetails {
    pub power_limit: Option<f64>,
    pub max_clocks: Clocks,
    pub temperature_limits: TemperatureLimits,
    /// Degrees left until the GPU slows down. Newer GPUs report their limits on this scale.
    pub temperature_margin: Option<f64>,
    pub margin_limits: TemperatureLimits,
    /// Each fan's target speed as a fraction of its rated speed. It may exceed 1.
    pub fans: Vec<Option<f64>>,
    pub bar1_used: Option<u64>,
    pub bar1_total: Option<u64>,
    pub throttled: ThrottledTime,
    pub pcie: Pcie,
    pub nvlink: NvLink,
    pub memory_health: MemoryHealth,
    pub recovery_action: Option<RecoveryAction>,
    /// A reading that shows damage could not be read, so the GPU is not known to be healthy.
    pub health_unread: bool,
    /// `None` unless this is a virtual GPU that needs a licence.
    pub licensed: Option<bool>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TemperatureLimits {
    /// The top of the operating range.
    pub max: Option<f64>,
    pub slowdown: Option<f64>,
    pub shutdown: Option<f64>,
    pub memory_max: Option<f64>,
}

/// Seconds for which each cause has throttled the clocks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ThrottledTime {
    pub power: Option<f64>,
    pub thermal: Option<f64>,
    pub sync_boost: Option<f64>,
    pub board_limit: Option<f64>,
    pub low_utilization: Option<f64>,
    pub reliability: Option<f64>,
    pub sw_thermal: Option<f64>,
    pub hw_thermal: Option<f64>,
    pub power_brake: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pcie {
    pub generation: Option<u32>,
    pub max_generation: Option<u32>,
    pub width: Option<u32>,
    pub max_width: Option<u32>,
    pub replays: Option<u64>,
    pub bytes: Traffic<u64>,
    /// Bytes per second during one short sample.
    pub sampled_rate: Traffic<f64>,
}

/// Errors and traffic are sums over all links.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct NvLink {
    /// The number of each link that the GPU has, and whether it is up.
    pub links: Vec<(u32, bool)>,
    pub bytes: Traffic<u64>,
    /// How fast `bytes` grew since the reading before.
    pub rate: Traffic<f64>,
    pub crc_flit_errors: Option<u64>,
    pub crc_data_errors: Option<u64>,
    pub replay_errors: Option<u64>,
    pub recovery_errors: Option<u64>,
    /// NVLink 5 counts packets with errors instead of CRC errors and replays.
    pub receive_errors: Option<u64>,
}

/// Counts by whether ECC could correct the error (one bit) or not (two).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ErrorCounts {
    pub corrected: Option<u64>,
    pub uncorrected: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MemoryHealth {
    pub ecc_enabled: Option<bool>,
    /// Since the driver was loaded.
    pub ecc: ErrorCounts,
    pub ecc_lifetime: ErrorCounts,
    pub remapped_rows: ErrorCounts,
    pub remap_pending: Option<bool>,
    pub remap_failed: Option<bool>,
    pub retired_pages: ErrorCounts,
    pub retirement_pending: Option<bool>,
}

/// What the driver asks an operator to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum RecoveryAction {
    None,
    Reset,
    Reboot,
    #[strum(serialize = "drain_p2p")]
    DrainPeerTraffic,
    DrainAndReset,
    Other,
}

impl RecoveryAction {
    pub fn name(self) -> &'static str {
        self.into()
    }
}
