//! The test vectors that the Python module's tests read too.

use std::time::Duration;

use serde_json::{Value, json};

use super::rate::RateWindow;
use super::{Allocation, Pool};
use crate::client::swap::SwapMeter;

fn cases(name: &str) -> Vec<Value> {
    let json = include_str!("../../../tests/fixtures/allocator-vectors.json");
    let mut vectors: Value = serde_json::from_str(json).unwrap();
    serde_json::from_value(vectors[name].take()).unwrap()
}

fn size(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

fn assert_ratio(actual: Option<f64>, expected: &Value) {
    let rounded = |ratio: f64| (ratio * 1e9).round();
    assert_eq!(actual.map(rounded), expected.as_f64().map(rounded));
}

#[test]
fn pressure() {
    for case in cases("pressure") {
        let pool = Pool::new(0, size(&case["total"]));
        pool.track_allocation(size(&case["used"])).unwrap();
        let snapshot = json!(pool.pressure_snapshot());
        assert_eq!(snapshot["pressure_level"], case["level"], "{case}");
        assert_ratio(
            snapshot["available_memory_ratio"].as_f64(),
            &case["available"],
        );
    }
}

#[test]
fn fragmentation() {
    for case in cases("fragmentation") {
        // A single allocation at this offset leaves the largest free block before it.
        let mut allocation = Allocation::new(size(&case["used"]));
        allocation.offset = case["largest_free"].as_u64().map(|bytes| bytes as usize);
        allocation.requested = case["requested"].as_u64().map(|bytes| bytes as usize);
        let pool = Pool::new(0, size(&case["total"]));
        pool.track_allocation(allocation).unwrap();
        let snapshot = pool.fragmentation_snapshot();
        assert_ratio(snapshot.external_fragmentation, &case["external"]);
        assert_ratio(snapshot.internal_fragmentation, &case["internal"]);
    }
}

#[test]
fn rate() {
    let mut window = RateWindow::default();
    for case in cases("rate") {
        let now = Duration::from_secs(case["second"].as_u64().unwrap());
        while window.total < case["total"].as_u64().unwrap() {
            window.count(now);
        }
        assert_ratio(Some(window.per_second(now)), &case["from_events"]);
    }
}

#[test]
fn swap() {
    let mut meter = SwapMeter::default();
    for case in cases("swap") {
        assert_eq!(meter.update(case["used"].as_u64()), case["change"].as_i64());
    }
}
