//! Identifies the failing process among the processes on its GPU.

use crate::model::gpu::{Gpu, GpuId, GpuProcess, Memory};
use crate::model::oom::{MAX_BYTES, ProcessMemory, ProcessesOnGpu};
use crate::model::pushed::{Origin, Peer};
use crate::model::workload::Workload;

/// The latest sample of a GPU, or of one of its MIG instances.
pub(crate) struct GpuSample {
    /// The whole GPU's.
    pub id: GpuId,
    pub memory: Option<Memory>,
    processes: Vec<ProcessMemory>,
}

impl GpuSample {
    pub fn of(gpus: &[Gpu], uuid: &GpuId) -> Option<Self> {
        gpus.iter().find_map(|gpu| {
            let is_current = gpu.process_list.as_ref().is_some_and(|it| !it.postponed);
            let processes = gpu.processes().iter().filter(|_| is_current);
            if gpu.identity.uuid == *uuid {
                // The UUID of a partitioned GPU does not say which part the job is in.
                let is_whole = gpu.mig_instances().is_empty();
                return is_whole.then(|| Self::new(gpu, gpu.memory(), processes));
            }
            let instance =
                (gpu.mig_instances().iter()).find(|instance| instance.identity.uuid == *uuid)?;
            let shares_memory = |process: &&GpuProcess| {
                (process.usage.mig).is_some_and(|(id, _)| id == instance.identity.gpu_instance)
            };
            Some(Self::new(
                gpu,
                instance.memory,
                processes.filter(shares_memory),
            ))
        })
    }

    fn new<'a>(
        gpu: &Gpu,
        memory: Option<Memory>,
        processes: impl Iterator<Item = &'a GpuProcess>,
    ) -> Self {
        let listed = |process: &GpuProcess| ProcessMemory {
            process: process.info.clone(),
            bytes: process.usage.memory.filter(|&bytes| bytes <= MAX_BYTES),
        };
        Self {
            id: gpu.identity.uuid.clone(),
            memory: memory.filter(|memory| memory.total.max(memory.free) <= MAX_BYTES),
            processes: processes.map(listed).collect(),
        }
    }

    /// Sorts the processes into the failing one, its neighbours, and those that could be either.
    /// `stated_pid` is the record's, which may be from another PID namespace.
    pub fn classify(&self, origin: &Origin, stated_pid: Option<u32>) -> ProcessesOnGpu {
        // The sender is the job, and it shares the agent's PID namespace.
        let sender_is_job = origin.pid.is_some() && origin.pid == stated_pid;
        let own = self.failing_process(origin, stated_pid, sender_is_job);
        let mut sorted = ProcessesOnGpu {
            own_pid: own.map(|own| own.process.pid),
            own_bytes: own.and_then(|own| own.bytes),
            ..ProcessesOnGpu::default()
        };
        for listed in &self.processes {
            let process = &listed.process;
            if Some(process.pid) == sorted.own_pid {
                continue;
            }
            // The agent knows a process's name only if the driver's pid is valid in the agent's namespace.
            let has_other_pid = sender_is_job && process.name.is_some();
            if own.is_some()
                || has_other_pid
                || origin.owner.workload.differs_from(&process.workload)
            {
                sorted.neighbours.push(listed.clone());
            } else {
                sorted.unidentified.push(listed.clone());
            }
        }
        sorted
    }

    fn failing_process(
        &self,
        origin: &Origin,
        stated_pid: Option<u32>,
        sender_is_job: bool,
    ) -> Option<&ProcessMemory> {
        let mut processes = self.processes.iter();
        if let Some(sender) = processes.find(|listed| Some(listed.process.pid) == origin.pid) {
            return Some(sender);
        }
        // A wrapper or a script may send the record for a job in the same workload.
        let workload = &origin.owner.workload;
        let has_workload = *workload != Workload::default();
        let is_local = matches!(origin.owner.peer, Peer::User(_)) && origin.pid.is_some();
        let in_workload: Vec<_> = self
            .processes
            .iter()
            .filter(|listed| listed.process.workload == *workload)
            .collect();
        let stated = in_workload
            .iter()
            .find(|listed| Some(listed.process.pid) == stated_pid);
        match (stated, &in_workload[..]) {
            (Some(stated), _) if has_workload || is_local => Some(stated),
            (_, [only]) if has_workload && !sender_is_job => Some(only),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::pushed::Owner;
    use crate::model::workload::ProcessInfo;

    fn workload(pod: &str) -> Workload {
        match pod {
            "" => Workload::default(),
            _ => Workload::in_pod("ml", pod, Some("main")),
        }
    }

    /// Returns the pids of the job, of its neighbours and of the unidentified processes.
    fn sort(
        on_gpu: &[(u32, &str)],
        peer: (Option<u32>, &str),
        stated: Option<u32>,
    ) -> (Option<u32>, Vec<u32>, Vec<u32>) {
        let listed = |&(pid, pod): &(u32, &str)| ProcessMemory {
            process: ProcessInfo {
                pid,
                name: Some("python".into()),
                workload: workload(pod),
            },
            bytes: Some(1 << 30),
        };
        let sample = GpuSample {
            id: GpuId::default(),
            memory: None,
            processes: on_gpu.iter().map(listed).collect(),
        };
        let origin = Origin {
            owner: Owner {
                peer: peer
                    .0
                    .map_or(Peer::Address([127, 0, 0, 1].into()), |_| Peer::User(1000)),
                workload: workload(peer.1),
            },
            source: "app".into(),
            gpu: None,
            pid: peer.0,
        };
        let processes = sample.classify(&origin, stated);
        let pids = |processes: &[ProcessMemory]| {
            processes.iter().map(|listed| listed.process.pid).collect()
        };
        (
            processes.own_pid,
            pids(&processes.neighbours),
            pids(&processes.unidentified),
        )
    }

    #[test]
    fn the_peers_own_id_beats_the_one_from_its_namespace() {
        assert_eq!(
            sort(&[(7, "a"), (900, "a")], (Some(900), "a"), Some(7)),
            (Some(900), vec![7], vec![])
        );
    }

    #[test]
    fn a_stated_id_counts_only_within_the_senders_workload() {
        let on_gpu = [(7, "b"), (900, "a"), (901, "a")];
        assert_eq!(
            sort(&on_gpu, (Some(50), "a"), Some(901)),
            (Some(901), vec![7, 900], vec![])
        );
        assert_eq!(
            sort(&on_gpu, (Some(50), "a"), Some(7)),
            (None, vec![7], vec![900, 901])
        );
        assert_eq!(
            sort(&[(7, "")], (None, ""), Some(7)),
            (None, vec![], vec![7])
        );
    }

    #[test]
    fn a_workloads_only_process_is_its_job() {
        assert_eq!(
            sort(&[(7, "b"), (900, "a")], (None, "a"), Some(1)),
            (Some(900), vec![7], vec![])
        );
    }

    #[test]
    fn a_job_too_new_for_the_sample_is_not_mistaken_for_its_sibling() {
        assert_eq!(
            sort(&[(900, "a")], (Some(901), "a"), Some(901)),
            (None, vec![900], vec![])
        );
    }
}
