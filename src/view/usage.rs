//! A workload's or a job's totals in words.

use super::names::duration;
use crate::model::text::bytes;
use crate::model::usage::{JobUsage, UsageTotals};

/// The agent counts in whole samples, so it always misses a little.
const UNWATCHED_SECONDS: f64 = 3.0;

/// Such as `GPU time held 8h 0m, busy 6h 0m, idle 2h 0m; energy 4.10 kWh; peak GPU memory 61.00 GiB`.
/// `None` if no figure is known.
pub(crate) fn describe(totals: UsageTotals) -> Option<String> {
    let times = [
        ("held", totals.allocated_seconds),
        ("busy", totals.busy_seconds),
        ("idle", totals.idle_seconds),
    ];
    let known =
        |(name, seconds): (&str, Option<f64>)| Some(format!("{name} {}", duration(seconds?)));
    let times = Vec::from_iter(times.into_iter().filter_map(known));
    let parts = [
        (!times.is_empty()).then(|| format!("GPU time {}", times.join(", "))),
        totals
            .energy_joules
            .map(|joules| format!("energy {}", energy(joules))),
        (totals.peak_memory_bytes).map(|peak| format!("peak GPU memory {}", bytes(peak))),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    (!parts.is_empty()).then(|| parts.join("; "))
}

/// What `run --summary` says of a job that took `seconds`.
pub(crate) fn of_job(usage: Option<JobUsage>, seconds: f64) -> String {
    let Some(usage) = usage else {
        return "there is no summary of the job's GPU use: no agent has counted it".into();
    };
    if usage == JobUsage::default() {
        return "there is no summary of the job's GPU use: the agent took no sample of a GPU while it ran".into();
    }
    let time = match seconds - usage.watched_seconds > UNWATCHED_SECONDS {
        true => format!(
            "the {} that the agent saw of {}",
            duration(usage.watched_seconds),
            duration(seconds)
        ),
        false => duration(seconds),
    };
    match describe(usage.totals) {
        Some(totals) => format!("in {time}: {totals}"),
        None => format!("in {time}, the job was not seen on a GPU"),
    }
}

fn energy(joules: f64) -> String {
    match joules / 3600.0 {
        watt_hours @ 1000.0.. => format!("{:.2} kWh", watt_hours / 1000.0),
        watt_hours => format!("{watt_hours:.2} Wh"),
    }
}
