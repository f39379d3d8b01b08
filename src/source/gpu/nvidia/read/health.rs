//! Memory errors, their repair, and the recovery that the driver asks for.

use nvml_wrapper::Device;
use nvml_wrapper_sys::bindings::field_id::*;

use super::calls::{Calls, NvmlField};
use super::plausible;
use crate::model::gpu::{
    ErrorCounts, MemoryHealth, RecoveryAction, Repairs, SramErrors, SramHealth,
};
use crate::source::gpu::nvidia::ffi::hardware::{self, NewerFunctions};

/// The first [`DAMAGE_FIELDS`] are those that make a GPU degraded.
const FIELDS: [NvmlField; 13] = [
    ("uncorrected ECC errors", NVML_FI_DEV_ECC_DBE_VOL_TOTAL),
    ("pending remaps", NVML_FI_DEV_REMAPPED_PENDING),
    ("failed remaps", NVML_FI_DEV_REMAPPED_FAILURE),
    ("pending retirements", NVML_FI_DEV_RETIRED_PENDING),
    ("recovery action", NVML_FI_DEV_GET_GPU_RECOVERY_ACTION),
    ("ECC mode", NVML_FI_DEV_ECC_CURRENT),
    ("corrected ECC errors", NVML_FI_DEV_ECC_SBE_VOL_TOTAL),
    (
        "lifetime corrected ECC errors",
        NVML_FI_DEV_ECC_SBE_AGG_TOTAL,
    ),
    (
        "lifetime uncorrected ECC errors",
        NVML_FI_DEV_ECC_DBE_AGG_TOTAL,
    ),
    ("one-bit remapped rows", NVML_FI_DEV_REMAPPED_COR),
    ("two-bit remapped rows", NVML_FI_DEV_REMAPPED_UNC),
    ("one-bit retired pages", NVML_FI_DEV_RETIRED_SBE),
    ("two-bit retired pages", NVML_FI_DEV_RETIRED_DBE),
];
const DAMAGE_FIELDS: usize = 5;

#[derive(Default)]
pub(super) struct Damage {
    pub memory: MemoryHealth,
    pub recovery_action: Option<RecoveryAction>,
    /// Every sign of damage that the GPU supports was read.
    pub is_complete: bool,
}

pub(super) fn damage(device: &Device, calls: &mut Calls) -> Damage {
    let values = calls.counts(device, FIELDS);
    let mut signs = FIELDS.into_iter().zip(values).take(DAMAGE_FIELDS);
    let is_complete = !signs.any(|(field, value)| calls.field_failed(field, value));
    let [
        uncorrected,
        remap_pending,
        remap_failed,
        retirement_pending,
        action,
        ecc_enabled,
        corrected,
        pairs @ ..,
    ] = values;
    let flag = |value: Option<u64>| Some(value? != 0);
    let [ecc_lifetime, remapped_rows, retired_pages] = [0, 2, 4].map(|first| ErrorCounts {
        corrected: pairs[first],
        uncorrected: pairs[first + 1],
    });
    let memory = MemoryHealth {
        ecc_enabled: flag(ecc_enabled),
        ecc: ErrorCounts {
            corrected,
            uncorrected,
        },
        ecc_lifetime,
        remapped_rows,
        remap_pending: flag(remap_pending),
        remap_failed: flag(remap_failed),
        retired_pages,
        retirement_pending: flag(retirement_pending),
    };
    Damage {
        memory,
        recovery_action: action.map(recovery_action),
        is_complete,
    }
}

fn recovery_action(number: u64) -> RecoveryAction {
    match number {
        0 => RecoveryAction::None,
        1 => RecoveryAction::Reset,
        2 => RecoveryAction::Reboot,
        3 => RecoveryAction::DrainPeerTraffic,
        4 => RecoveryAction::DrainAndReset,
        5 => RecoveryAction::RecoverImexDomain,
        6 => RecoveryAction::BusReset,
        7 => RecoveryAction::SystemReboot,
        _ => RecoveryAction::Other,
    }
}

pub(super) fn sram(device: &Device, calls: &mut Calls) -> Option<SramHealth> {
    const NAME: &str = "SRAM errors";
    let status = calls.query(NAME, || hardware::sram(device))?;
    let mut errors = |counts: [u64; 3]| {
        let [corrected, uncorrected_parity, uncorrected_sec_ded] =
            counts.map(|count| calls.check(NAME, plausible::count(count.into())));
        SramErrors {
            corrected,
            uncorrected_parity,
            uncorrected_sec_ded,
        }
    };
    Some(SramHealth {
        errors: errors([
            status.volatileCor,
            status.volatileUncParity,
            status.volatileUncSecDed,
        ]),
        lifetime_errors: errors([
            status.aggregateCor,
            status.aggregateUncParity,
            status.aggregateUncSecDed,
        ]),
        threshold_exceeded: status.bThresholdExceeded != 0,
    })
}

pub(super) fn repairs(device: &Device, calls: &mut Calls, newer: &NewerFunctions) -> Repairs {
    let status = calls.query("pending repairs", || hardware::repairs(device));
    Repairs {
        channel_pending: status.map(|status| status.bChannelRepairPending != 0),
        tpc_pending: status.map(|status| status.bTpcRepairPending != 0),
        memory_unrepairable: calls.query("unrepairable memory", || {
            newer.is_memory_unrepairable(device)
        }),
    }
}
