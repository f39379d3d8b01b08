//! Single values on the page, and rows of them. They are plain text, which the template escapes.

use crate::client::records::memory::MemoryPressureLevel;
use crate::model::gpu::{Gpu, GpuId};
use crate::model::status::SourceStatus;
use crate::model::text;
use crate::model::workload::Workload;

pub(super) struct TableRow {
    /// The same from one update to the next.
    pub key: String,
    /// Each with its column's heading.
    pub cells: Vec<(&'static str, PageValue)>,
}

pub(super) enum PageValue {
    Text(String),
    /// Text that may be long, and so may be broken anywhere.
    Name(String),
    /// A CSS class (`good`, `warn`, `bad` or `dim`) and a word.
    Badge(&'static str, &'static str),
    Unknown,
}

impl PageValue {
    pub fn text(value: Option<impl ToString>) -> Self {
        value.map_or(Self::Unknown, |value| Self::Text(value.to_string()))
    }

    pub fn size(bytes: Option<u64>) -> Self {
        Self::text(bytes.map(text::bytes))
    }

    pub fn used_of_total(used: u64, total: u64) -> Self {
        Self::Text(format!("{} of {}", text::bytes(used), text::bytes(total)))
    }

    pub fn percent(ratio: Option<f64>, decimals: usize) -> Self {
        let ratio = ratio.filter(|ratio| ratio.is_finite());
        Self::text(ratio.map(|ratio| format!("{:.decimals$}%", ratio * 100.0)))
    }

    pub fn pressure(level: Option<MemoryPressureLevel>) -> Self {
        match level {
            Some(MemoryPressureLevel::Low) => Self::Badge("good", "low"),
            Some(MemoryPressureLevel::Medium) => Self::Badge("good", "medium"),
            Some(MemoryPressureLevel::High) => Self::Badge("warn", "high"),
            Some(MemoryPressureLevel::Critical) => Self::Badge("bad", "critical"),
            None => Self::Unknown,
        }
    }

    pub fn source_state(source: &SourceStatus) -> Self {
        let class = match &source.problem {
            None => "good",
            Some(problem) if problem.absent => "dim",
            Some(_) => "bad",
        };
        Self::Badge(class, source.state())
    }
}

/// Such as `GPU 2`, or `GPU 2, MIG 1` for an instance. `None` if no GPU of the node has the id.
pub(super) fn gpu_label(id: &GpuId, gpus: &[Gpu]) -> Option<String> {
    gpus.iter().find_map(|gpu| {
        let mut instances = gpu.mig_instances().iter().map(|it| &it.identity);
        let instance = instances.find(|it| it.uuid == *id);
        (gpu.identity.uuid == *id || instance.is_some())
            .then(|| device_label(gpu, instance.map(|it| it.gpu_instance)))
    })
}

pub(super) fn device_label(gpu: &Gpu, instance: Option<u32>) -> String {
    match instance {
        Some(id) => format!("GPU {}, MIG {id}", gpu.identity.index),
        None => format!("GPU {}", gpu.identity.index),
    }
}

/// Such as `ml/train-0/main`. Empty if the workload is unknown.
pub(super) fn workload_label(workload: &Workload) -> String {
    if let Some(job) = &workload.slurm_job_id {
        format!("Slurm job {job}")
    } else if let Some(id) = &workload.container_id {
        format!("container {id:.12}")
    } else {
        let names: Vec<_> = workload.attributes().map(|(_, name)| name).collect();
        names.join("/")
    }
}
