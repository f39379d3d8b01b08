//! NVIDIA GPUs, against the stand-in library.

mod doctor;
mod families;
mod faults;
mod golden;
mod hardware;
mod lifecycle;
mod processes;
mod sleep;
mod slow_driver;
mod snapshot;
mod versions;

use std::fs;

use crate::support::standin::Scenario;
use crate::support::{Agent, Scrape, Setup, eventually, outcome, write_file};

const MIB: f64 = 1_048_576.0;
const GIB: f64 = 1024.0 * MIB;
const SOURCE_UP: &str = r#"vramscope_source_up{source="nvml"}"#;
const STATE: &str = "vramscope.gpu.state";
const SOURCE_STATE: &str = "vramscope.source.state";
const IMPLAUSIBLE: &str = r#"vramscope_source_implausible_values_total{source="nvml"}"#;

/// The selector for one GPU's series of a family.
fn on(gpu: u32, family: &str) -> String {
    match family.split_once('{') {
        Some((name, labels)) => format!(r#"{name}{{device="{gpu}",{labels}"#),
        None => format!(r#"{family}{{device="{gpu}"}}"#),
    }
}

fn up(gpu: u32) -> String {
    on(gpu, "vramscope_gpu_up")
}

fn used(gpu: u32) -> String {
    on(gpu, "hw_gpu_memory_usage_bytes")
}

fn uuid(gpu: u32) -> String {
    format!("GPU-{gpu:08}-0000-0000-0000-000000000000")
}

/// An agent whose first GPU has been read.
fn start(lines: &str) -> (Scenario, Agent) {
    let scenario = Scenario::new(lines);
    let agent = Setup::new().gpus(&scenario).start();
    agent.expect(SOURCE_UP, 1.0);
    (scenario, agent)
}

fn once(lines: &str) -> Scrape {
    Setup::new().gpus(&Scenario::new(lines)).once()
}

/// Shows that a GPU's readings are fresh, by changing one.
#[track_caller]
fn assert_fresh(scenario: &Scenario, agent: &Agent, gpu: u32, gibibytes: u32) -> Scrape {
    scenario.append(&format!("gpu {gpu} memory_used={gibibytes}GiB"));
    agent.expect(&used(gpu), f64::from(gibibytes) * GIB)
}

/// Waits until the first GPU has been sampled this many more times.
fn await_samples(scenario: &Scenario, rounds: u64) {
    let count = || scenario.calls_to(0, "nvmlDeviceGetPowerUsage");
    let goal = count() + rounds;
    eventually("more samples", || (count() >= goal).then_some(()));
}

/// A process's state letter and its parent, unless it is gone.
fn state_and_parent(pid: u32) -> Option<(String, u32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.to_owned(), fields.next()?.parse().ok()?))
}

fn is_running(pid: u32) -> bool {
    state_and_parent(pid).is_some_and(|(state, _)| state != "Z")
}

/// Zombies included.
fn children(agent: &Agent) -> Vec<u32> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| state_and_parent(pid).is_some_and(|(_, parent)| parent == agent.pid()))
        .collect()
}

fn only_child(agent: &Agent) -> u32 {
    eventually("one child", || <[u32; 1]>::try_from(children(agent)).ok())[0]
}

/// Writes a file of the PCI device at `address` into the agent's sysfs.
fn write_pci(setup: &Setup, address: &str, file: &str, content: &str) {
    let path = setup.path(&format!("sys/bus/pci/devices/{address}/{file}"));
    write_file(path, format!("{content}\n"));
}

/// Puts the stand-in's GPU on the PCI bus, and gives its address.
fn add_pci_gpu(setup: &Setup, gpu: u32) -> String {
    let address = format!("0000:{gpu}a:00.0");
    write_pci(setup, &address, "vendor", "0x10de");
    write_pci(setup, &address, "class", "0x030200");
    address
}
