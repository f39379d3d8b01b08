//! Processes and ranks, folded into their workload.

use serde_json::{Value, json};

use crate::ingest::record;
use crate::support::standin::Scenario;
use crate::support::{Agent, Scrape, Setup, eventually};
use crate::workloads::node::{TRAIN, process};

const OOMS: &str = "vramscope_pool_ooms_total";

fn setup() -> Setup {
    Setup::new().arg("--metrics.by-workload")
}

fn push_pool(agent: &Agent, query: &str, mut figures: Value) {
    figures["timestamp"] = json!("2026-01-02T03:04:05Z");
    figures["device_id"] = json!(0);
    agent.push(&format!("/v1/pools?{query}"), figures.to_string());
}

#[track_caller]
fn assert_values(scrape: &Scrape, expected: &[(&str, Option<f64>)]) {
    for (selector, value) in expected {
        assert_eq!(
            scrape.get(&format!("vramscope_{selector}")),
            *value,
            "{selector}"
        );
    }
}

#[test]
fn the_processes_of_one_program_in_one_workload_are_summed() {
    let scenario = Scenario::new(
        "gpu 0-1\nprocess 0 11 memory=1 sm=70\nprocess 0 12 memory=2 sm=40\nprocess 0 13 memory=4\n\
         process 0 14 memory=8 sm=25\nprocess 0 15 memory=16 sm=25\nprocess 0 16 memory=32\n\
         process 1 11 memory=64\nprocess 1 12 memory=-1",
    );
    let setup = setup().gpus(&scenario);
    TRAIN.write_logs(&setup);
    for pid in 11..=13 {
        process(&setup, pid, "python3", &TRAIN.container_cgroup());
    }
    for (pid, name) in [(14, "python3"), (15, "python3"), (16, "Xorg")] {
        process(&setup, pid, name, "/user.slice");
    }
    let scrape = setup.once();
    assert!(!scrape.text.contains("process_pid"));
    let of = |family: &str, pod: &str, name: &str| {
        let labels = format!(r#"device="0",k8s_pod_name="{pod}",process_executable_name="{name}""#);
        let task = if family == "utilization_ratio" {
            "general"
        } else {
            ""
        };
        scrape.get(&format!(
            r#"vramscope_process_gpu_{family}{{{labels},hw_gpu_task="{task}"}}"#
        ))
    };
    assert_eq!(of("memory_bytes", "train", "python3"), Some(7.0));
    assert_eq!(of("memory_bytes", "", "python3"), Some(24.0));
    assert_eq!(of("memory_bytes", "", "Xorg"), Some(32.0));
    assert_eq!(of("utilization_ratio", "train", "python3"), Some(1.0));
    assert_eq!(of("utilization_ratio", "", "python3"), Some(0.5));
    assert_values(
        &scrape,
        &[
            (r#"process_gpu_memory_bytes{device="1"}"#, None),
            (r#"gpu_processes{device="1"}"#, Some(2.0)),
        ],
    );
}

#[test]
fn a_source_keeps_the_words_before_its_first_digit_and_gpus_stay_apart() {
    let agent = setup().start();
    for query in [
        "source=pytorch-rank0-pid41-9f3a1c07",
        "source=pytorch-pid42-abcdefab",
        "source=pytorch-rank1-pid43-00000000&gpu=GPU-1",
        "source=kv-cache-44-ab12cd",
        "source=weights",
        "source=rank0",
        "source=host-7",
    ] {
        push_pool(&agent, query, json!({ "active_bytes": 1 }));
    }
    let scrape = agent.scrape();
    let found: Vec<_> = (scrape.all("vramscope_pool_active_bytes").iter())
        .map(|series| (&*series.labels["source"], series.value))
        .collect();
    let expected = [
        ("app", 2.0),
        ("kv-cache", 1.0),
        ("pytorch", 2.0),
        ("pytorch", 1.0),
        ("weights", 1.0),
    ];
    assert_eq!(found, expected);
}

#[test]
fn amounts_are_summed_ratios_are_the_worst_and_a_device_counts_once() {
    let agent = setup().start();
    let push = |route: &str, fixture: &str, changes: Value| {
        for (rank, changes) in [(1, json!({})), (0, changes)] {
            let body = record(fixture, changes).to_string();
            agent.push(&format!("/v1/{route}?source=job-{rank}"), body);
        }
    };
    push(
        "devices",
        "device.derived-full",
        json!({ "power_watts": 300 }),
    );
    let pressure = json!({
        "pressure_level": "Low", "available_memory_ratio": 0.9, "allocation_rate": null,
        "gc_pressure": null, "swap_activity": 5,
    });
    push("pressure", "pressure.full", pressure);
    let layout = json!({
        "total_memory": 80, "free_memory": 8, "largest_free_block": 8,
        "free_block_distribution": [8], "external_fragmentation": 0, "internal_fragmentation": 0.25,
    });
    push("fragmentation", "fragmentation.full", layout);
    push_pool(
        &agent,
        "source=job-0",
        json!({ "active_bytes": 1, "peak_bytes": 9, "ooms_total": 1 }),
    );
    push_pool(&agent, "source=job-1", json!({ "active_bytes": 2 }));

    assert_values(
        &agent.scrape(),
        &[
            ("device_power_watts", Some(300.0)),
            (r#"pressure_level{source="job"}"#, Some(2.0)),
            (r#"pressure_available_ratio{source="job"}"#, Some(0.125)),
            ("pressure_allocations_per_second", None),
            (
                "pressure_deallocations_per_second",
                Some(2.0 * 10.916666666666666),
            ),
            ("pressure_gc", Some(0.18)),
            (r#"pressure_swap_delta_bytes{source="job"}"#, Some(5.0)),
            ("pool_capacity_bytes", Some(85899345920.0 + 80.0)),
            ("pool_free_bytes", Some(12884901888.0 + 8.0)),
            ("pool_largest_free_block_bytes", Some(6442450944.0)),
            ("pool_external_fragmentation_ratio", Some(0.5)),
            ("pool_internal_fragmentation_ratio", Some(0.25)),
            (r#"pool_free_blocks{max_size="65536"}"#, Some(1.0)),
            (r#"pool_free_blocks{max_size="+Inf"}"#, Some(3.0)),
            ("pool_active_bytes", Some(3.0)),
            ("pool_peak_bytes", None),
            ("pool_ooms_total", None),
        ],
    );
}

#[test]
fn a_counter_neither_falls_nor_counts_twice_as_ranks_end_return_and_restart() {
    let agent = setup().arg("--ingest.ttl=1s").start();
    let push = |rank: u32, ooms: u32| {
        let figures = json!({ "active_bytes": 1 << rank, "ooms_total": ooms });
        push_pool(&agent, &format!("source=job-{rank}"), figures);
    };
    // Pushes until this rank is the only live one.
    let total_with_only = |rank: u32, ooms: u32| {
        eventually("the other ranks to expire", || {
            push(rank, ooms);
            let scrape = agent.scrape();
            let is_alone = scrape.get("vramscope_pool_active_bytes")? == f64::from(1 << rank);
            is_alone.then(|| scrape.get(OOMS))
        })
    };
    push(0, 5);
    assert_eq!(total_with_only(1, 2), Some(7.0));
    // Rank 0 was only suspended, and then starts again under its old name.
    assert_eq!(total_with_only(0, 6), Some(8.0));
    assert_eq!(total_with_only(0, 1), Some(9.0));
    agent.expect(OOMS, None);
    assert_eq!(total_with_only(2, 1), Some(10.0));
}
