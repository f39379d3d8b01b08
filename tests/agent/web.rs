//! The web port, and the host's series on it.

use std::fs;
use std::io::{Read, Write};

use flate2::read::GzDecoder;
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::{Scrape, Setup, eventually, fixture_text, http, write_file};

#[test]
fn without_a_gpu_the_host_is_served_and_the_missing_driver_is_logged_once() {
    let agent = Setup::new().start();
    let scrape = agent.scrape_until("a swap delta", |scrape| {
        scrape.has("vramscope_pressure_swap_delta_bytes")
    });
    let meminfo = fs::read_to_string("/proc/meminfo").unwrap();
    let total_kib: f64 = meminfo.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert_eq!(
        scrape.get("system_memory_limit_bytes"),
        Some(total_kib * 1024.0)
    );
    assert!(
        scrape
            .all("system_memory_usage_bytes")
            .iter()
            .map(|state| state.value)
            .sum::<f64>()
            <= total_kib * 1024.0
    );
    assert!(scrape.has(r#"vramscope_pressure_level{source="host",device="host"}"#));
    assert!(scrape.has("process_resident_memory_bytes") && scrape.has("vramscope_build_info"));
    assert!(!scrape.text.contains("\nhw_"));
    agent.expect(r#"vramscope_source_up{source="nvml"}"#, 0.0);
    let log = eventually("the line", || {
        Some(agent.log()).filter(|log| log.contains("driver"))
    });
    assert_eq!(
        log.lines().filter(|line| line.contains("driver")).count(),
        1,
        "{log}"
    );
}

#[test]
fn a_host_file_that_fails_loses_only_its_own_series_and_is_tried_again() {
    let setup = Setup::new();
    let vmstat = "pgfault 100\npgmajfault 30\npswpin 2\npswpout 5\noom_kill 3\n";
    write_file(setup.path("proc/vmstat"), vmstat);
    write_file(
        setup.path("proc/pressure/cpu"),
        "some avg10=0.00 avg60=0.00 avg300=0.00 total=7\n",
    );
    let stalls = "some avg10=12.34 avg60=0.00 avg300=0.00 total=2500000\nfull avg10=1.00 avg60=0.00 avg300=0.00 total=500\n";
    write_file(setup.path("proc/pressure/memory"), stalls);
    let agent = setup.start();
    agent.expect(
        r#"vramscope_host_stall_seconds_total{resource="memory",scope="some"}"#,
        2.5,
    );
    let scrape = agent.expect("vramscope_host_oom_kills_total", 3.0);
    assert_eq!(
        scrape.get(r#"system_paging_faults_total{system_paging_fault_type="minor"}"#),
        Some(70.0)
    );
    assert_eq!(
        scrape.get(r#"system_paging_operations_total{system_paging_direction="out"}"#),
        Some(5.0)
    );
    assert_eq!(
        scrape.get(r#"vramscope_host_stall_recent_ratio{resource="memory",scope="some"}"#),
        Some(0.1234)
    );
    assert_eq!(scrape.all("vramscope_host_stall_seconds_total").len(), 3);

    write_file(setup.path("proc/vmstat"), "garbage\n");
    let scrape = agent.expect(r#"vramscope_source_up{source="vmstat"}"#, 0.0);
    assert!(
        !scrape.has("vramscope_host_oom_kills_total")
            && scrape.has("vramscope_host_stall_seconds_total")
    );
    write_file(
        setup.path("proc/vmstat"),
        vmstat.replace("oom_kill 3\n", ""),
    );
    let scrape = agent.scrape_until("paging", |scrape| scrape.has("system_paging_faults_total"));
    assert!(
        !scrape.has("vramscope_host_oom_kills_total"),
        "an old kernel has no such counter"
    );
}

#[test]
fn a_read_that_hangs_loses_its_series_and_delays_no_scrape() {
    let setup = Setup::new();
    write_file(setup.path("proc/vmstat"), "oom_kill 3\n");
    let agent = setup.start();
    agent.expect("vramscope_host_oom_kills_total", 3.0);
    rustix::fs::mkfifoat(rustix::fs::CWD, setup.path("fifo"), rustix::fs::Mode::RWXU).unwrap();
    fs::rename(setup.path("fifo"), setup.path("proc/vmstat")).unwrap();
    agent.expect("vramscope_host_oom_kills_total", None);
    let scrape = agent.expect(r#"vramscope_source_up{source="vmstat"}"#, 0.0);
    assert!(scrape.get(r#"vramscope_source_age_seconds{source="vmstat"}"#) > Some(3.0));
}

#[test]
fn metrics_are_gzipped_only_for_clients_that_accept_it() {
    let agent = Setup::new().start();
    for (offer, gzipped) in [
        ("gzip", true),
        ("br, GZIP;q=0.5", true),
        ("*", true),
        ("gzip;q=0, *", false),
        ("identity", false),
    ] {
        let header = format!("Accept-Encoding: {offer}");
        let response = http::send(http::tcp(agent.web), "GET /metrics", &[&header], b"").unwrap();
        assert_eq!(
            response.header("content-type"),
            Some("text/plain; version=0.0.4; charset=utf-8")
        );
        assert_eq!(
            response.header("content-encoding"),
            gzipped.then_some("gzip"),
            "{offer}"
        );
        let mut text = String::new();
        match gzipped {
            true => drop(
                GzDecoder::new(&response.body[..])
                    .read_to_string(&mut text)
                    .unwrap(),
            ),
            false => text = response.text().to_owned(),
        }
        assert!(Scrape::parse(&text).has("vramscope_build_info"));
    }
}

#[test]
fn the_port_is_read_only() {
    let agent = Setup::new().start();
    let record = fixture_text("records/pressure.full.json");
    assert_eq!(
        http::send(
            http::tcp(agent.web),
            "POST /v1/pressure",
            &[],
            record.as_bytes()
        )
        .unwrap()
        .status,
        405
    );
    assert_eq!(
        [agent.get("/healthz").status, agent.get("/nothing").status],
        [200, 404]
    );
}

#[test]
fn a_request_head_over_the_limit_gets_431() {
    let agent = Setup::new().start();
    let status = |cookie_bytes| {
        let cookie = format!("Cookie: {}", "x".repeat(cookie_bytes));
        http::send(http::tcp(agent.web), "GET /metrics", &[&cookie], b"")
            .unwrap()
            .status
    };
    assert_eq!([status(31 << 10), status(64 << 10)], [200, 431]);
}

#[test]
fn a_client_that_never_finishes_its_request_is_dropped() {
    let agent = Setup::new().start();
    let mut slow = http::tcp(agent.web);
    slow.write_all(b"GET /metrics HTTP/1.1\r\nHost").unwrap();
    assert_eq!(slow.read(&mut [0]).unwrap(), 0);
}

#[test]
fn running_out_of_descriptors_stops_neither_scrapes_nor_pushes() {
    let agent = Setup::new().start();
    let limit = fs::read_dir(format!("/proc/{}/fd", agent.pid()))
        .unwrap()
        .count() as u64
        + 8;
    let limit = Rlimit {
        current: Some(limit),
        maximum: Some(limit),
    };
    prlimit(Pid::from_raw(agent.pid() as i32), Resource::Nofile, limit).unwrap();
    let _idle: Vec<_> = (0..20).map(|_| http::tcp(agent.web)).collect();
    assert!(agent.scrape().has("vramscope_build_info"));
    agent.push("/v1/pressure", fixture_text("records/pressure.full.json"));
}

#[test]
fn idle_connections_are_closed_for_new_ones_at_the_limit() {
    let agent = Setup::new().start();
    let mut idle: Vec<_> = (0..520)
        .map(|_| http::unix(&agent.socket()).unwrap())
        .collect();
    agent.push("/v1/pressure", fixture_text("records/pressure.full.json"));
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
    eventually("the limit to hold", || {
        (agent.scrape().get("process_open_fds")? < 560.0).then_some(())
    });
}

#[test]
fn sigterm_ends_the_agent_cleanly_with_clients_connected() {
    let mut agent = Setup::new().start();
    let _idle = (http::tcp(agent.web), http::unix(&agent.socket()).unwrap());
    assert_eq!(agent.terminate().code(), Some(0));
    assert!(!agent.socket().exists());
}
