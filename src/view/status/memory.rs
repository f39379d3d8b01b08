//! The memory of a GPU or a MIG instance, as a bar that is split by process.

use std::collections::{BTreeMap, BTreeSet};

use crate::client::records::memory::MemoryPressureLevel;
use crate::model::gpu::{Gpu, GpuProcess, Memory, ProcessList};
use crate::model::text;

/// The style sheet's classes for processes. A GPU has at most as many MIG instances.
const COLOURS: [&str; 7] = ["c0", "c1", "c2", "c3", "c4", "c5", "c6"];

#[derive(Clone)]
pub(super) struct MemoryBar {
    memory: Memory,
    pub parts: Vec<BarPart>,
}

/// Its start and its width are in percent of the bar.
#[derive(Clone)]
pub(super) struct BarPart {
    pub colour: &'static str,
    pub start: f64,
    pub width: f64,
}

impl MemoryBar {
    /// `None` if there is no memory to take a share of.
    pub fn new<'a>(
        memory: Option<Memory>,
        holders: impl IntoIterator<Item = &'a LegendEntry<'a>>,
    ) -> Option<Self> {
        let memory = memory.filter(|memory| memory.total > 0)?;
        let percent = |bytes| bytes as f64 / memory.total as f64 * 100.0;
        let held = (holders.into_iter()).filter_map(|entry| Some((entry.colour, entry.bytes?)));
        let (mut parts, mut drawn) = (Vec::new(), 0);
        // Used memory that the legend does not list must not look free.
        for (colour, bytes) in held.chain([("rest", memory.used)]) {
            let bytes = bytes.min(memory.used - drawn);
            if bytes > 0 {
                parts.push(BarPart {
                    colour,
                    start: percent(drawn),
                    width: percent(bytes),
                });
                drawn += bytes;
            }
        }
        Some(Self { memory, parts })
    }

    pub fn used(&self) -> String {
        text::bytes(self.memory.used)
    }

    pub fn total(&self) -> String {
        text::bytes(self.memory.total)
    }

    pub fn ratio(&self) -> f64 {
        self.memory.used as f64 / self.memory.total as f64
    }

    pub fn percent(&self) -> String {
        format!("{:.0}%", self.ratio() * 100.0)
    }

    pub fn is_full(&self) -> bool {
        let level = MemoryPressureLevel::of(self.memory.used, self.memory.total);
        level == MemoryPressureLevel::Critical
    }
}

/// A GPU instance. Its compute instances share its profile and its memory.
pub(super) struct InstanceRow<'a> {
    pub id: u32,
    pub profile: &'a str,
    pub memory: Option<MemoryBar>,
}

pub(super) fn instances<'a>(gpu: &'a Gpu, legend: &[LegendEntry]) -> Vec<InstanceRow<'a>> {
    let instances = gpu.mig_instances().iter();
    let by_id: BTreeMap<_, _> = instances.map(|it| (it.identity.gpu_instance, it)).collect();
    let rows = by_id.into_iter().map(|(id, instance)| {
        let holders = legend.iter().filter(|entry| entry.instance() == Some(id));
        InstanceRow {
            id,
            profile: instance.identity.gpu_instance_profile().unwrap_or_default(),
            memory: MemoryBar::new(instance.memory, holders),
        }
    });
    rows.collect()
}

pub(super) struct LegendEntry<'a> {
    /// A CSS class.
    pub colour: &'static str,
    pub label: String,
    /// Set if the entry is one process.
    pub process: Option<&'a GpuProcess>,
    pub bytes: Option<u64>,
}

impl LegendEntry<'_> {
    /// The same from one update to the next.
    pub fn key(&self) -> String {
        match self.process {
            Some(process) => process.usage.pid.to_string(),
            None => self.colour.to_owned(),
        }
    }

    pub fn instance(&self) -> Option<u32> {
        instance_of(self.process?)
    }
}

fn instance_of(process: &GpuProcess) -> Option<u32> {
    process.usage.mig.map(|(gpu_instance, _)| gpu_instance)
}

/// One process for each colour, largest first, and then the sums of what is left.
pub(super) fn legend(list: &ProcessList) -> Vec<LegendEntry<'_>> {
    // The largest process of each instance is named before any other, since it may fill a small one.
    let mut seen = BTreeSet::new();
    let (mut ranked, others): (Vec<_>, Vec<_>) = (list.largest.iter().enumerate())
        .partition(|(_, process)| seen.insert(instance_of(process)));
    ranked.extend(others);
    let smaller = ranked.split_off(ranked.len().min(COLOURS.len()));
    ranked.sort_by_key(|&(position, _)| position);

    let mut legend = Vec::new();
    for ((_, process), colour) in ranked.into_iter().zip(COLOURS) {
        legend.push(LegendEntry {
            colour,
            label: process.info.name.as_deref().unwrap_or("process").into(),
            process: Some(process),
            bytes: process.usage.memory,
        });
    }
    if !smaller.is_empty() {
        let sizes = smaller.iter().map(|(_, process)| process.usage.memory);
        let mut sizes = sizes.chain([list.omitted_memory]);
        legend.push(LegendEntry {
            colour: "others",
            label: format!("{} more", smaller.len() + list.omitted),
            process: None,
            bytes: sizes.try_fold(0_u64, |sum, bytes| sum.checked_add(bytes?)),
        });
    }
    if list.unattributed_memory > Some(0) {
        legend.push(LegendEntry {
            colour: "rest",
            label: "no process".into(),
            process: None,
            bytes: list.unattributed_memory,
        });
    }
    legend
}
