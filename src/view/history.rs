//! The JSON of `/v1/history`. What is not known is `null`.

use chrono::{DateTime, SubsecRound, Utc};
use serde::{Deserialize, Serialize};

use crate::model::gpu::GpuId;
use crate::model::history::{GpuHistory, HistorySample};
use crate::model::workload::ProcessInfo;

const VERSION: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct HistoryReport {
    pub version: u32,
    pub gpus: Vec<GpuHistoryReport>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct GpuHistoryReport {
    pub hw_id: GpuId,
    pub samples: Vec<SampleReport>,
    pub processes: Vec<NamedProcess>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SampleReport {
    pub time: DateTime<Utc>,
    pub memory_used_bytes: Option<u64>,
    pub utilization: Option<f64>,
    /// Each process's place in the GPU's `processes`, and its memory in bytes.
    pub largest: Option<Vec<(Option<usize>, u64)>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct NamedProcess {
    pub pid: u32,
    pub name: Option<String>,
    pub k8s_namespace_name: Option<String>,
    pub k8s_pod_name: Option<String>,
    pub k8s_container_name: Option<String>,
    pub container_id: Option<String>,
    pub slurm_job_id: Option<String>,
}

impl HistoryReport {
    pub fn of(gpus: Vec<GpuHistory>) -> Self {
        let gpus = gpus.into_iter().map(|gpu| GpuHistoryReport {
            hw_id: gpu.id,
            samples: gpu.samples.into_iter().map(sample).collect(),
            processes: gpu.processes.into_iter().map(process).collect(),
        });
        Self {
            version: VERSION,
            gpus: gpus.collect(),
        }
    }
}

fn sample(sample: HistorySample) -> SampleReport {
    let largest = sample.largest.map(|largest| {
        let pairs = largest.into_iter().map(|it| (it.process, it.memory));
        pairs.collect()
    });
    SampleReport {
        time: sample.time.trunc_subsecs(3),
        memory_used_bytes: sample.memory_used,
        utilization: sample.utilization,
        largest,
    }
}

fn process(process: ProcessInfo) -> NamedProcess {
    let workload = process.workload;
    NamedProcess {
        pid: process.pid,
        name: process.name,
        k8s_namespace_name: workload.namespace,
        k8s_pod_name: workload.pod,
        k8s_container_name: workload.container,
        container_id: workload.container_id,
        slurm_job_id: workload.slurm_job_id,
    }
}
