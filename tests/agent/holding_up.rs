//! What goes wrong around the agent does not stop `/metrics`. `delivery::stdout` has a closed and a
//! blocked standard output, and `benches/stress.py` the loads.

use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use chrono::{DateTime, Utc};
use rustix::fs::OFlags;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit};
use serde_json::json;

use crate::kernel_log::append;
use crate::support::standin::Scenario;
use crate::support::{
    Scrape, Setup, eventually, fixture, fixture_text, http, loader, outcome, under, write_file,
};

const TIME: &str = "2026-01-02T03:04:05Z";
const YEAR: i64 = 365 * 86_400;
const UP: &str = "vramscope_gpu_up";
const TEMPERATURE: &str = r#"hw_temperature_celsius{hw_sensor_location="gpu"}"#;

/// An agent whose standard output and error are one pipe, as in `vramscope 2>&1 | less`.
struct Piped {
    child: Child,
    web: SocketAddr,
}

impl Piped {
    fn start(scenario: &Scenario, setup: &Setup) -> (Self, BufReader<PipeReader>) {
        let (reader, writer) = io::pipe().unwrap();
        let child = (setup.clone().gpus(scenario).command("serve"))
            .stdin(Stdio::null())
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .spawn()
            .unwrap();
        let web = ([0, 0, 0, 0], 0).into();
        let (mut agent, mut output) = (Self { child, web }, BufReader::new(reader));
        let url = rest_of_line(&mut output, "serving metrics on http://");
        agent.web = url.split('/').next().unwrap().parse().unwrap();
        agent.expect(UP, 1.0);
        (agent, output)
    }

    fn expect(&self, selector: &str, value: f64) {
        eventually(selector, || {
            let response = http::send(http::tcp(self.web), "GET /metrics", &[], b"").unwrap();
            (Scrape::parse(response.text()).get(selector) == Some(value)).then_some(())
        });
    }

    /// Each step is logged, and is an event too.
    fn lose_the_gpu_and_get_it_back(&self, scenario: &Scenario, temperature: u8) {
        scenario.append("fault 0 * GPU_IS_LOST");
        self.expect(UP, 0.0);
        scenario.set(&format!("gpu 0 temperature={temperature}"));
        self.expect(TEMPERATURE, temperature.into());
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn rest_of_line(output: &mut impl BufRead, lead: &str) -> String {
    let mut lines = output.lines().map(Result::unwrap);
    let rest = lines.find_map(|line| Some(line.split_once(lead)?.1.to_owned()));
    rest.unwrap()
}

#[test]
fn with_its_output_closed_it_goes_on_sampling() {
    let (scenario, setup) = (Scenario::new("gpu 0"), Setup::new());
    let (agent, output) = Piped::start(&scenario, &setup);
    drop(output);
    agent.lose_the_gpu_and_get_it_back(&scenario, 71);
}

#[test]
fn with_its_output_blocked_it_goes_on_sampling_and_owns_up_to_dropped_lines() {
    let (scenario, setup) = (Scenario::new("gpu 0"), Setup::new());
    let (agent, mut output) = Piped::start(&scenario, &setup);
    // Opened afresh, so that the agent's own end still blocks.
    let mut filler = (File::options().write(true))
        .custom_flags(OFlags::NONBLOCK.bits() as i32)
        .open(format!("/proc/self/fd/{}", output.get_ref().as_raw_fd()))
        .unwrap();
    while filler.write(b"\n").is_ok() {}
    drop(filler);
    agent.lose_the_gpu_and_get_it_back(&scenario, 71);

    let reading = std::thread::spawn(move || rest_of_line(&mut output, "lines dropped: "));
    let mut temperatures = (72..=73).cycle();
    eventually("the notice", || {
        agent.lose_the_gpu_and_get_it_back(&scenario, temperatures.next()?);
        reading.is_finished().then_some(())
    });
    assert!(reading.join().unwrap().parse::<u64>().unwrap() >= 1);
}

/// Compiles a fixture and loads it into the agent.
fn preloading(source: &str) -> Setup {
    let setup = Setup::new();
    let library = setup.path("preload.so");
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-o"]).arg(&library);
    let status = compiler.arg(fixture("holding-up").join(source)).status();
    assert!(status.unwrap().success());
    setup.env("LD_PRELOAD", library)
}

fn with_shifting_clock() -> Setup {
    let setup = preloading("clock.c");
    let shift = setup.path("shift");
    setup.env("CLOCK_SHIFT", shift)
}

#[test]
fn a_clock_that_jumps_neither_stops_sampling_nor_expires_records() {
    let scenario = Scenario::new("gpu 0");
    let setup = with_shifting_clock().arg("--ingest.ttl=1h");
    let agent = setup.gpus(&scenario).start();
    agent.push("/v1/pressure", fixture_text("records/pressure.full.json"));
    for (jump, shift) in [YEAR, -YEAR, 0].into_iter().enumerate() {
        write_file(agent.setup.path("shift"), shift.to_string());
        let report = fixture_text("records/debug_report.minimal.json");
        agent.push("/v1/reports", report);
        let event = &agent.await_events("vramscope.debug.report", jump + 1)[jump];
        let time: DateTime<Utc> = event["time"].as_str().unwrap().parse().unwrap();
        let seen = (time - Utc::now()).num_seconds();
        assert!((seen - shift).abs() < 600, "the clock jumped by {seen} s");

        scenario.append(&format!("gpu 0 temperature={}", 50 + jump));
        let scrape = agent.expect(TEMPERATURE, 50.0 + jump as f64);
        assert!(scrape.has(r#"vramscope_pressure_level{source="app"}"#));
        for age in scrape.all("vramscope_source_age_seconds") {
            assert!((0.0..600.0).contains(&age.value), "{age:?}");
        }
    }
}

#[test]
fn a_clock_that_jumps_back_keeps_nothing_alive() {
    let scenario = Scenario::new("gpu 0 temperature=50");
    let setup = with_shifting_clock().arg("--ingest.ttl=2s");
    let agent = setup.gpus(&scenario).start();
    agent.expect(TEMPERATURE, 50.0);
    agent.push("/v1/pressure", fixture_text("records/pressure.full.json"));
    write_file(agent.setup.path("shift"), (-YEAR).to_string());
    scenario.append("fault * * hang");
    agent.expect(TEMPERATURE, None);
    agent.expect(r#"vramscope_pressure_level{source="app"}"#, None);
}

#[test]
fn without_descriptors_a_connected_scraper_is_served_and_the_driver_comes_back_later() {
    let scenario = Scenario::new("gpu 0 temperature=50");
    let agent = Setup::new().gpus(&scenario).start();
    agent.expect(TEMPERATURE, 50.0);
    let scraper = http::tcp(agent.web);
    let scrape = || {
        let response = http::send(&scraper, "GET /metrics", &[], b"").unwrap();
        Scrape::parse(response.text())
    };
    scrape();
    let limit = |current| {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let pid = Pid::from_raw(agent.pid() as i32);
        (prlimit(pid, Resource::Nofile, Rlimit { current, maximum }).unwrap()).current
    };
    let before = limit(Some(3));
    scenario.append("fault * * crash");
    eventually("the readings to go", || {
        (!scrape().has(TEMPERATURE)).then_some(())
    });
    scenario.set("gpu 0 temperature=51");
    limit(before);
    agent.expect(TEMPERATURE, 51.0);
}

#[test]
fn a_body_that_would_swell_in_memory_is_refused() {
    let agent = Setup::new().start();
    let finding =
        json!({"verdict": "full", "summary": "", "advice": "", "more": vec![[0]; 10_000]});
    let job = json!({"timestamp": TIME, "duration_seconds": 1, "exit_code": 1, "finding": finding});
    let refused = agent.post("/v1/jobs", job.to_string());
    assert!(refused.status == 413 && refused.text().contains("JSON values"));

    let most = json!({"timestamp": TIME, "duration_seconds": 1, "exit_code": 0,
        "pids": vec![1; 1024], "gpus": vec!["GPU-1"; 64]});
    agent.push("/v1/jobs", json!(vec![most; 64]).to_string());

    let record = json!({"timestamp": TIME, "device_id": "é\u{7f}".repeat(10_000)});
    let refused = agent.post("/v1/pools", record.to_string());
    let cause = refused.json()["error"].as_str().unwrap().to_owned();
    assert!(
        cause.starts_with("device_id: invalid type: string"),
        "{cause}"
    );
    assert!(refused.status == 422 && cause.len() < 500, "{cause}");
}

#[test]
fn a_file_that_would_swell_in_memory_is_refused() {
    let setup = Setup::new();
    let entries = "{},".repeat(600_000);
    write_file(
        setup.path("report"),
        format!(r#"{{"memory_errors":[{entries}{{}}]}}"#),
    );
    let mut report = setup.command("report");
    let (code, _, stderr) = outcome(report.arg("--print").arg(setup.path("report")));
    assert!(
        code == Some(1) && stderr.contains("JSON values"),
        "{stderr}"
    );
}

#[test]
fn long_labels_take_more_of_the_store() {
    let agent = Setup::new().arg("--ingest.max-devices=4").start();
    let pools = |count| {
        let pool = |device| json!({"timestamp": TIME, "device_id": device, "active_bytes": 1});
        json!((0..count).map(pool).collect::<Vec<_>>()).to_string()
    };
    // A quote takes two bytes in the exposition.
    let long = format!("/v1/pools?source={}", "%22".repeat(101));
    let refused = agent.post(&long, pools(3));
    assert!(refused.status == 429 && refused.text().contains("counts as 2"));
    agent.push(&long, pools(1));
    assert_eq!(agent.post("/v1/pools", pools(3)).status, 429);
    agent.push("/v1/pools", pools(2));
}

#[test]
#[cfg(target_env = "gnu")]
fn it_sets_the_heap_thresholds_that_the_user_has_not() {
    let agent = preloading("mallopt.c")
        .env("MALLOC_TRIM_THRESHOLD_", "77777")
        .start();
    let log = agent.log();
    let calls: Vec<_> = log
        .lines()
        .filter(|line| line.starts_with("mallopt"))
        .collect();
    assert_eq!(calls, ["mallopt mmap 524288"]);
}

#[test]
#[cfg(target_env = "gnu")]
fn it_runs_under_the_dynamic_loader() {
    let setup = Setup::new();
    let command = under(&loader(), &[], &setup.command("serve"));
    let mut agent = setup.start_command(command, Stdio::null());
    assert!(agent.scrape().has("system_memory_limit_bytes"));
    assert_eq!(agent.terminate().code(), Some(0));
}

#[test]
fn a_panic_on_any_thread_ends_the_agent() {
    let setup = preloading("failing-clock.c");
    let trigger = setup.path("clock-fails");
    write_file(setup.path("kmsg"), "");
    let mut agent = setup.env("CLOCK_FAILS", &trigger).start();
    let pid = Pid::from_raw(agent.pid().cast_signed());
    prlimit(
        pid,
        Resource::Core,
        Rlimit {
            current: Some(0),
            maximum: Some(0),
        },
    )
    .unwrap();
    agent.expect(r#"vramscope_source_up{source="kmsg"}"#, 1.0);

    write_file(trigger, "");
    append(
        &agent.setup,
        "3,1,1,-;NVRM: Xid (PCI:0000:3a:00): 13, Graphics Exception\n",
    );
    assert_eq!(agent.await_end().signal(), Some(Signal::ABORT.as_raw()));
    assert!(
        agent.log().contains("ERROR vramscope panicked at "),
        "{}",
        agent.log()
    );
}
