//! A failed allocation's finding in words.

use super::names::{on_device, process_with_memory};
use super::{advice, sum};
use crate::diagnose::oom::attribution::{JobInList, MainHolder, OutsideMemory};
use crate::diagnose::oom::finding::{Fragments, HeldOutside, OomFinding, Reason, RequiredMemory};
use crate::diagnose::oom::free_space::FreeSpace;
use crate::model::oom::{Explanation, FailedAllocation, MAX_BYTES, ProcessMemory};
use crate::model::text::bytes;

const PROCESSES_NAMED: usize = 5;

pub(crate) fn explain(finding: &OomFinding) -> Explanation {
    let size = match finding.failure.request {
        Some(MAX_BYTES) => " of at least 1 EiB".to_owned(),
        Some(request) => format!(" of {}", bytes(request)),
        None => String::new(),
    };
    let device = on_device(finding.failure.device);
    Explanation {
        verdict: finding.verdict(),
        summary: format!("An allocation{size} failed{device}: {}", reason(finding)),
        advice: advice::lines(&finding.advice),
        sum: sum::terms_for(finding),
    }
}

/// The part of the summary after the colon.
pub(super) fn reason(finding: &OomFinding) -> String {
    let free_space = finding
        .free_space
        .as_ref()
        .map(free_space)
        .unwrap_or_default();
    match &finding.reason {
        Reason::LargerThanAnyDevice { .. } => "no device is that large.".into(),
        Reason::ExceedsDevice {
            need,
            total,
            overhead,
        } => {
            format!(
                "{} more than {}.",
                need_in_words(*need),
                sum::usable_part(*total, *overhead)
            )
        }
        Reason::ExceedsCap { need, limit } => {
            format!(
                "{} more than this process's cap of {}.",
                need_in_words(*need),
                bytes(*limit)
            )
        }
        Reason::RefusedByCap => "the allocator says that a cap on this process refused it.".into(),
        Reason::Fragmented(fragments) => fragmented(fragments, &free_space),
        Reason::HeldOutside(held) => held_outside(held),
        Reason::AddressSpaceExhausted => {
            "expandable segments ran out of virtual addresses, which says \
            nothing of the device's memory."
                .into()
        }
        Reason::MapHadSpace => {
            "the block map could have served it, from a free block or from pages that \
            expandable segments can remap, so the map was not taken at the failure. Missing: a map \
            from that moment."
                .into()
        }
        Reason::DeviceHadSpace => {
            "the device had enough free memory, so something else refused it. \
            Missing: any cap on this process, and the device's free memory at the very moment."
                .into()
        }
        Reason::TooLittleEvidence { pool_free, outside } => {
            let pool = pool_free
                .map(|free| format!(" The allocator had {} free.{free_space}", bytes(free)));
            let missing = what_is_missing(&finding.failure, outside.as_ref());
            format!(
                "there is not enough evidence for a verdict.{}{missing}",
                pool.unwrap_or_default()
            )
        }
    }
}

fn need_in_words(need: RequiredMemory) -> String {
    match need.live {
        Some(live) => format!(
            "with the {} already live that makes {},",
            bytes(live),
            bytes(need.total())
        ),
        None => "the request alone is".to_owned(),
    }
}

fn free_space(space: &FreeSpace) -> String {
    let mut text = match space.largest {
        0 => " No free block is in its pool, stream and size class.".to_owned(),
        largest => format!(
            " The largest free block that it could use is {}.",
            bytes(largest)
        ),
    };
    let other_pool = if space.is_small_request {
        "in the large-block pool"
    } else {
        "in the small-block pool"
    };
    let unusable: Vec<_> = [
        (space.on_other_streams, "on other streams"),
        (space.in_other_size_class, other_pool),
        (space.in_private_pools, "in private pools"),
    ]
    .into_iter()
    .filter(|(size, _)| *size > 0)
    .map(|(size, place)| format!("{} {place}", bytes(size)))
    .collect();
    if !unusable.is_empty() {
        text += &format!(
            " Free but unusable for this request: {}.",
            unusable.join(", ")
        );
    }
    text
}

fn fragmented(fragments: &Fragments, free_space: &str) -> String {
    let mut text = format!(
        "the {} free inside the allocator",
        bytes(fragments.pool_free)
    );
    if let Some(device_free) = fragments.device_free {
        text += &format!(" and the {} free on the device", bytes(device_free));
    }
    text += &format!(" would cover it, but not in one piece that it can use.{free_space}");
    if let Some(outside) = &fragments.larger_outside {
        let holder = match outside.main_holder {
            Some(MainHolder::OtherProcesses) => ", most of it by other processes",
            Some(MainHolder::ThisProcess) => ", most of it by this process",
            None => "",
        };
        text += &format!(
            " More than that, {}, is held outside the allocator{holder}.",
            bytes(outside.total)
        );
        if !outside.neighbours.is_empty() {
            text += &format!(" Also on the device: {}.", list(&outside.neighbours));
        }
    }
    text
}

fn held_outside(
    HeldOutside {
        outside,
        device_total,
        ..
    }: &HeldOutside,
) -> String {
    let [own, others, total] = [outside.own, outside.others, *device_total].map(bytes);
    let names = match &outside.neighbours[..] {
        [] => String::new(),
        neighbours => format!(": {}", list(neighbours)),
    };
    let mut text;
    if outside.main_holder == Some(MainHolder::OtherProcesses) {
        text = format!("other processes hold {others} of the device's {total}{names}.");
    } else {
        text = format!("this process holds {own} of the device's {total} outside its allocator.");
        if !names.is_empty() {
            text += &format!(" Other processes hold {others}{names}.");
        }
    }
    text + &which_is_the_job(&outside.job)
}

fn which_is_the_job(job: &JobInList) -> String {
    match job {
        JobInList::NoGuess => String::new(),
        JobInList::GuessedBySize(pid) => {
            format!(" Process {pid} is the job itself, going by its size.")
        }
        JobInList::AnyOf(candidates) => format!(
            " Any one of these may be the job itself: {}.",
            list(candidates)
        ),
    }
}

fn list(processes: &[ProcessMemory]) -> String {
    let mut names: Vec<_> = processes
        .iter()
        .take(PROCESSES_NAMED)
        .map(process_with_memory)
        .collect();
    if processes.len() > PROCESSES_NAMED {
        names.push(format!("{} more", processes.len() - PROCESSES_NAMED));
    }
    names.join(", ")
}

fn what_is_missing(failure: &FailedAllocation, outside: Option<&OutsideMemory>) -> String {
    let figures = [
        (failure.request, "the size of the request"),
        (failure.device_total, "the device's size"),
        (failure.device_free, "the device's free memory"),
        (failure.reserved, "what the allocator had reserved"),
        (failure.active, "how much of it was live"),
    ];
    let absent = figures.iter().filter(|(figure, _)| figure.is_none());
    let mut missing: Vec<_> = absent.map(|(_, name)| *name).collect();
    let mut text = String::new();
    if let Some(outside) = outside {
        let place = if failure.reserved.is_some() {
            "outside the allocator"
        } else {
            "beyond the live memory"
        };
        text += &format!(
            " {} of the device was in use {place}.",
            bytes(outside.total)
        );
        text += &which_is_the_job(&outside.job);
        missing.push("how that divides between this process and others");
    }
    if missing.is_empty() {
        missing.push("figures that agree with each other");
    }
    format!("{text} Missing: {}.", missing.join("; "))
}
