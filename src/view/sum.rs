//! The arithmetic behind a verdict, as rows such as `+ 2.00 GiB requested`.

use crate::diagnose::oom::finding::{Fragments, HeldOutside, OomFinding, Reason, RequiredMemory};
use crate::model::oom::{FailedAllocation, Term};
use crate::model::text::bytes;

pub(super) fn term(sign: char, bytes: u64, label: &str) -> Term {
    let label = label.to_owned();
    Term { sign, bytes, label }
}

/// The last row of a sum that comes to `available`, which is at least `needed`.
pub(super) fn covers(available: u64, needed: u64, label: &str) -> Term {
    term(if available > needed { '>' } else { '=' }, needed, label)
}

pub(super) fn terms_for(finding: &OomFinding) -> Vec<Term> {
    match &finding.reason {
        Reason::LargerThanAnyDevice { request } => vec![term(' ', *request, "requested")],
        Reason::ExceedsDevice {
            need,
            total,
            overhead,
        } => exceeds(*need, total - overhead, &usable_part(*total, *overhead)),
        Reason::ExceedsCap { need, limit } => exceeds(*need, *limit, "allowed to this process"),
        Reason::Fragmented(fragments) => fragmented(fragments),
        Reason::HeldOutside(held) => held_outside(held, finding.failure.reserved.is_some()),
        Reason::AddressSpaceExhausted => Vec::new(),
        Reason::RefusedByCap
        | Reason::MapHadSpace
        | Reason::DeviceHadSpace
        | Reason::TooLittleEvidence { .. } => known_figures(&finding.failure),
    }
}

pub(super) fn usable_part(total: u64, overhead: u64) -> String {
    format!(
        "the device's {} less {} for a context",
        bytes(total),
        bytes(overhead)
    )
}

fn exceeds(need: RequiredMemory, available: u64, label: &str) -> Vec<Term> {
    let mut sum = match need.live {
        Some(live) => vec![
            term(' ', live, "live"),
            term('+', need.request, "requested"),
            term('=', need.total(), "needed"),
        ],
        None => vec![term(' ', need.request, "requested")],
    };
    sum.push(term('>', available, label));
    sum
}

fn fragmented(fragments: &Fragments) -> Vec<Term> {
    let mut free = fragments.pool_free;
    let mut sum = vec![term(' ', free, "free inside the allocator")];
    if let Some(device_free) = fragments.device_free {
        free += device_free;
        sum.push(term('+', device_free, "free on the device"));
        sum.push(term('=', free, "free in all"));
    }
    sum.push(covers(free, fragments.request, "requested"));
    sum
}

fn held_outside(held: &HeldOutside, reserved_is_known: bool) -> Vec<Term> {
    let outside = &held.outside;
    let own_label = if reserved_is_known {
        "held by this process outside its allocator"
    } else {
        "held by this process beyond its live memory"
    };
    let in_allocator = held.device_total - held.device_free - outside.total;
    let mut sum = vec![
        term(' ', held.device_total, "on the device"),
        term('-', in_allocator, "held by this process's allocator"),
        term('-', outside.own, own_label),
        term('-', outside.others, "held by other processes"),
        term(
            '-',
            outside.total - outside.own - outside.others,
            "not accounted for",
        ),
    ];
    sum.retain(|term| term.bytes > 0);
    sum.push(term('=', held.device_free, "free on the device"));
    sum.extend(
        held.pool_free
            .map(|free| term('+', free, "free inside the allocator")),
    );
    if held.device_free + held.pool_free.unwrap_or_default() < held.request {
        sum.push(term('<', held.request, "requested"));
    }
    sum
}

fn known_figures(failure: &FailedAllocation) -> Vec<Term> {
    [
        (failure.request, "requested"),
        (failure.active, "live"),
        (failure.reserved, "reserved by the allocator"),
        (failure.binding_limit(), "allowed to this process"),
        (failure.device_free, "free on the device"),
        (failure.device_total, "on the device"),
    ]
    .into_iter()
    .filter_map(|(figure, label)| Some(term(' ', figure?, label)))
    .collect()
}
