//! Public logs of compute-sanitizer, against counts that were made with grep.

use serde_json::{Value, json};

use super::printed;
use crate::support::{sample, vramscope};

fn report(name: &str) -> Value {
    let path = sample("compute-sanitizer").join(name);
    let [report] = printed(vramscope().args(["report", "--print"]).arg(path))
        .try_into()
        .unwrap();
    assert_eq!(
        (&report["tool"], &report["details"]["truncated"]),
        (&json!("CudaMemcheck"), &json!(null))
    );
    report
}

fn api_errors(report: &Value, name: &str) -> u64 {
    let findings = report["details"]["findings"].as_array().unwrap().iter();
    let named = findings.filter(|finding| {
        finding["kind"] == "CudaApiError" && finding["description"].as_str().unwrap().contains(name)
    });
    named
        .map(|finding| finding["count"].as_u64().unwrap())
        .sum()
}

fn totals(report: &Value) -> [Option<u64>; 2] {
    ["errors_counted", "errors_not_printed"].map(|key| report["details"][key].as_u64())
}

#[test]
#[ignore = "needs VRAMSCOPE_SAMPLES"]
fn memcheck_logs() {
    let log = report("nvcomp-sanitizer_log.txt");
    assert_eq!(totals(&log), [Some(1063), Some(963)]);
    assert_eq!(
        [
            api_errors(&log, "cudaErrorUnknown"),
            api_errors(&log, "cudaErrorInvalidValue")
        ],
        [95, 4]
    );
    // The only invalid read is at address 0, which is a null pointer and not a buffer underflow.
    let mut findings = log["details"]["findings"].as_array().unwrap().iter();
    let read = findings
        .find(|finding| finding["kind"] == "InvalidAccess")
        .unwrap();
    assert_eq!([&read["address"], &read["size"], &read["count"]], [0, 4, 1]);
    assert_eq!(log["memory_errors"], json!([]));

    let illegal = report("nvcomp-memcheck_illegal.txt");
    assert_eq!(totals(&illegal), [Some(504), Some(404)]);
    assert_eq!(illegal["memory_errors"][0]["error_type"], "BufferOverflow");
    assert_eq!(illegal["details"]["memory_errors"], json!([{"count": 100}]));
    assert_eq!(illegal["details"]["findings"], json!(null));

    let output = report("nvcomp-sanitizer_output.txt");
    assert_eq!(totals(&output), [Some(11), None]);
    assert_eq!(api_errors(&output, "cudaErrorInvalidValue"), 11);
}

#[test]
#[ignore = "needs VRAMSCOPE_SAMPLES"]
fn racecheck_logs() {
    let hazards = report("cutracer-racecheck_hazard.txt");
    let races = hazards["thread_errors"].as_array().unwrap().iter();
    let accesses: Vec<_> = races
        .map(|race| race["stack_traces"].as_array().unwrap().len())
        .collect();
    assert_eq!((accesses, totals(&hazards)), (vec![3, 2], [Some(7), None]));

    let clean = report("cutracer-racecheck_clean.txt");
    assert_eq!(
        clean["details"],
        json!({"errors_counted": 0, "duration_unknown": true})
    );
}
