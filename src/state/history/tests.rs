use std::sync::Arc;

use super::*;
use crate::model::gpu::{
    GpuIdentity, GpuState, Memory, ProcessList, ProcessUsage, Readings, Utilization, Vendor,
};
use crate::model::workload::Workload;

const SECOND: Duration = Duration::from_secs(1);
const MIB: u64 = 1 << 20;

/// The processes are pids with their MiB. Their names are as long as Kubernetes allows.
fn gpu(index: u32, busy: f64, processes: &[(u32, u64)]) -> Gpu {
    let used = processes.iter().map(|&(_, mib)| mib * MIB).sum();
    let usage = |&(pid, mib): &(u32, u64)| ProcessUsage {
        pid,
        memory: Some(mib * MIB),
        ..ProcessUsage::default()
    };
    let describe = |pid| ProcessInfo {
        pid,
        name: Some("e".repeat(15)),
        workload: Workload::in_pod(&"n".repeat(63), &"p".repeat(253), Some(&"c".repeat(63))),
    };
    let list = ProcessList::new(processes.iter().map(usage).collect(), None, describe);
    let identity = GpuIdentity::new(Vendor::Nvidia, format!("GPU-{index}"), index);
    Gpu {
        readings: Some(Arc::new(Readings {
            memory: Some(Memory {
                total: used,
                used,
                free: 0,
                reserved: None,
            }),
            utilization: Utilization {
                general: Some(busy),
                ..Utilization::default()
            },
            ..Readings::default()
        })),
        process_list: Some(Arc::new(list)),
        ..Gpu::new(Arc::new(identity), GpuState::Up)
    }
}

fn read(history: &History, step: Duration, now: Instant) -> Vec<GpuHistory> {
    history.read(|_| true, (Duration::MAX, step), (now, DateTime::UNIX_EPOCH))
}

fn allocated_bytes(gpu: &StoredGpu) -> usize {
    let texts = gpu.names.iter().map(|Name { process, .. }| {
        let of_workload = process.workload.attributes().map(|(_, text)| text.len());
        of_workload.sum::<usize>() + process.name.as_ref().map_or(0, String::len)
    });
    gpu.samples.capacity() * size_of::<Sample>()
        + gpu.lists.capacity() * size_of::<(Time, Largest)>()
        + gpu.names.capacity() * size_of::<Name>()
        + texts.sum::<usize>()
}

#[test]
fn an_hour_of_constant_change_reads_back_and_eight_such_gpus_take_under_a_mebibyte() {
    let (start, mut random) = (Instant::now(), fastrand::Rng::with_seed(18));
    let (mut history, mut recorded) = (History::new(start), Vec::new());
    for second in 0..4000 {
        let processes = (0..random.u32(..7)).map(|n| (second / 10 + n, random.u64(1..90_000)));
        let processes = Vec::from_iter(processes);
        let gpu = gpu(0, f64::from(random.u8(..=100)) / 100.0, &processes);
        history.record(std::slice::from_ref(&gpu), start + second * SECOND);
        recorded.push(gpu);
    }
    assert!(8 * allocated_bytes(&history.gpus[0]) < 1 << 20);

    let kept = &read(&history, Duration::ZERO, start + 3999 * SECOND)[0];
    assert_eq!(kept.samples.len(), 3600);
    assert_eq!(kept.samples[0].time.timestamp(), -3599);
    for (sample, gpu) in kept.samples.iter().zip(&recorded[400..]) {
        assert_eq!(sample.memory_used, Some(gpu.memory().unwrap().used));
        assert_eq!(sample.utilization, gpu.utilization());
        let largest = sample.largest.as_ref().unwrap();
        assert_eq!(largest.len(), gpu.processes().len().min(LARGEST_KEPT));
        for (listed, process) in largest.iter().zip(gpu.processes()) {
            assert_eq!(Some(listed.memory), process.usage.memory);
            // A name may be forgotten, but is never another process's.
            match listed.process {
                Some(place) => assert_eq!(kept.processes[place], process.info),
                None => assert!(sample.time.timestamp() < -300),
            }
        }
    }
}

#[test]
fn a_step_has_its_peak_and_its_mean_and_what_is_unknown_stays_unknown() {
    let start = Instant::now();
    let mut history = History::new(start);
    let mut unknown = gpu(0, 0.0, &[]);
    (unknown.readings, unknown.process_list) = (Some(Arc::default()), None);
    let lost = Gpu::new(unknown.identity.clone(), GpuState::Unknown);
    let (peak, after) = (gpu(0, 1.0, &[(7, 900)]), gpu(0, 0.5, &[(8, 5)]));
    let (also_unknown, also_lost) = (unknown.clone(), lost.clone());
    for (second, gpu) in (0..).zip([peak, after, also_unknown, lost, also_lost, unknown]) {
        history.record(&[gpu], start + second * SECOND);
    }
    let kept = &read(&history, 3 * SECOND, start + 5 * SECOND)[0];
    let [first, second] = &kept.samples[..] else {
        panic!("{kept:?}");
    };
    assert_eq!(
        (first.memory_used, first.utilization),
        (Some(900 * MIB), Some(0.75))
    );
    assert_eq!(
        kept.processes[first.largest.as_ref().unwrap()[0].process.unwrap()].pid,
        7
    );
    assert_eq!(
        (second.memory_used, second.utilization, &second.largest),
        (None, None, &None)
    );

    history.record(&[], start + 3606 * SECOND);
    assert_eq!(read(&history, SECOND, start + 3606 * SECOND), []);
}
