//! Single values on the page. They are plain text, which the template escapes.

use crate::client::records::memory::MemoryPressureLevel;
use crate::model::status::SourceStatus;
use crate::model::text;
use crate::model::workload::Workload;

pub(super) enum PageValue {
    Text(String),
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
