//! The status page's content. `tests/real` shows it in a browser.

use crate::support::standin::Scenario;
use crate::support::{Setup, eventually, fixture_text};

#[test]
fn the_page_shows_gpus_pools_and_reasons_and_escapes_names() {
    let scenario = Scenario::new(
        "gpu 0-1 memory_used=3GiB\ngpu 0 name=\"<b>H100\"\nprocess 0 4242 memory=2GiB",
    );
    let agent = Setup::new().gpus(&scenario).start();
    agent.expect(r#"vramscope_gpu_up{device="1"}"#, 1.0);
    scenario.append("fault 1 * GPU_IS_LOST");
    agent.push(
        "/v1/fragmentation?source=%3Cscript%3E",
        fixture_text("records/fragmentation.minimal.json"),
    );
    let response = eventually("the lost GPU", || {
        Some(agent.get("/"))
            .filter(|page| page.text().contains(">down<") && page.text().contains("4242"))
    });
    assert_eq!(
        response.header("content-type"),
        Some("text/html; charset=utf-8")
    );
    let policy = response.header("content-security-policy").unwrap();
    assert!(policy.starts_with("default-src 'none'; script-src 'sha256-"));
    assert!(!policy.contains("unsafe"), "{policy}");
    let page = response.text();
    for shown in [
        "&#60;b&#62;H100",
        "&#60;script&#62;",
        "2.00 GiB",
        "no process",
        "not reported",
        "--path.procfs",
    ] {
        assert!(page.contains(shown), "{shown} is not in {page}");
    }
    assert_eq!(page.matches("<script").count(), 1, "only the page's own");
    assert!(!page.contains("<b>H100"));
}

#[test]
fn a_card_says_that_its_list_of_processes_is_partial() {
    let scenario = Scenario::new(
        "gpu 0-1 memory_used=3GiB\nprocess 0-1 4242 memory=2GiB\n\
         fault 1 nvmlDeviceGetGraphicsRunningProcesses* UNKNOWN",
    );
    let agent = Setup::new().gpus(&scenario).start();
    let page = eventually("both lists", || {
        Some(agent.get("/").text().to_owned()).filter(|it| it.matches(">4242<").count() == 2)
    });
    let cards = Vec::from_iter(page.split("<section ").skip(1));
    let says = |text| [0, 1].map(|gpu| cards[gpu].contains(text));
    assert_eq!(says("may be incomplete or old"), [false, true], "{page}");
    assert_eq!(says(">no process<"), [true, false], "{page}");
}

#[test]
fn the_page_lists_a_gpus_problems() {
    let scenario = Scenario::named("everything");
    let agent = Setup::new().gpus(&scenario).start();
    agent.expect(r#"vramscope_gpu_row_remap_failed{device="1"}"#, 1.0);
    agent.expect(
        r#"vramscope_gpu_xid_class_errors_total{device="1",class="hardware"}"#,
        0.0,
    );
    scenario.append("xid 1 48\nxid 1 45");
    agent.expect(r#"vramscope_gpu_xid_errors_total{xid="45"}"#, 1.0);
    agent.expect(r#"vramscope_health_problem{device="1",problem="xid"}"#, 1.0);
    let page = agent.get("/").text().to_owned();
    let (health, _) = page.split_once("<h2>GPUs").unwrap();
    for shown in [
        ">critical<",
        "GPU 1: Xid 48",
        "<b>reset the GPU</b>",
        "pid 5101",
    ] {
        assert!(health.contains(shown), "{shown}: {health}");
    }
    let cards: Vec<_> = page.split("<section ").skip(1).collect();
    assert!(!cards[0].contains("warn"), "a power cap is not a problem");
    for problem in [
        ">degraded<",
        "a memory row could not be replaced; <b>replace the GPU</b>",
        "uncorrectable ECC errors",
        "the driver asks for a reset",
        "Xid 48: double-bit ECC error in GPU memory; <b>reset the GPU</b>",
    ] {
        assert!(cards[1].contains(problem), "{problem}: {}", cards[1]);
    }
}
