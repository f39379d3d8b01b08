//! Drivers that are loaded, changed and released, and how the child starts and ends.

use std::fs::File;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use super::*;
use crate::support::{copy_env, loader, standin};

#[test]
fn without_a_driver_one_line_says_so_and_a_late_one_is_picked_up() {
    let scenario = Scenario::new("gpu 0");
    let setup = Setup::new().gpus(&scenario);
    // A bare name, like the default, so that the agent must start a child to look for it.
    let name = "libnvidia-ml.late.so";
    let setup =
        (setup.clone().env("LD_LIBRARY_PATH", setup.path(""))).env("VRAMSCOPE_NVML_LIBRARY", name);
    let agent = setup.start();
    let scrape = agent.expect(SOURCE_UP, 0.0);
    assert!(scrape.has("system_memory_limit_bytes") && !scrape.has("vramscope_gpu_up"));
    eventually("no child", || children(&agent).is_empty().then_some(()));

    symlink(standin::library(), setup.path(name)).unwrap();
    agent.expect(&up(0), 1.0);
    let log = agent.log();
    assert_eq!(log.matches("NVIDIA").count(), 1, "{log}");
    assert!(log.contains("no NVIDIA driver"), "{log}");
}

#[test]
fn an_upgraded_driver_is_picked_up() {
    let (scenario, agent) = start("driver version=570.86.15\ngpu 0");
    scenario.append("driver version=590.48.01");
    agent.expect(r#"vramscope_gpu_info{hw_driver_version="590.48.01"}"#, 1.0);
    assert_fresh(&scenario, &agent, 0, 7);
}

#[test]
fn a_reloaded_driver_is_picked_up_with_its_new_gpu() {
    let (scenario, agent) = start("gpu 0");
    scenario.append("driver load=1\ngpu 1");
    agent.expect(&up(1), 1.0);
    assert_fresh(&scenario, &agent, 0, 7);
}

#[test]
fn sigusr1_releases_the_driver_without_reporting_a_gpu_down() {
    let (scenario, agent) = start("gpu 0");
    assert!(scenario.is_held());
    agent.signal(Signal::USR1);
    let scrape = agent.expect(SOURCE_UP, 0.0);
    assert!(!scenario.is_held() && children(&agent).is_empty());
    assert!(scrape.has("vramscope_gpu_info"));
    for family in ["vramscope_gpu_up", "hw_status", "hw_power_watts"] {
        agent.expect(family, None);
    }
    assert!(agent.events("vramscope.gpu.state").is_empty());
}

#[test]
fn the_child_dies_with_an_agent_that_is_killed() {
    let (scenario, agent) = start("gpu 0");
    let child = only_child(&agent);
    // With every thread stuck, the child cannot notice by itself that the agent is gone.
    scenario.append("fault * * stuck");
    agent.signal(Signal::KILL);
    eventually("the child to end", || (!is_running(child)).then_some(()));
}

/// Adds the arguments and the environment of `original` to `launcher`.
fn run_as(original: &Command, mut launcher: Command) -> Command {
    launcher.args(original.get_args());
    copy_env(original, &mut launcher);
    launcher
}

#[test]
fn doctor_and_once_work_under_the_dynamic_loader_and_the_child_gets_its_options() {
    let scenario = Scenario::new("gpu 0 memory_used=7GiB");
    // Only the loader's `--library-path` leads to a library of this name.
    let name = "libnvidia-ml.on-the-path.so";
    let setup = (Setup::new().gpus(&scenario)).env("VRAMSCOPE_NVML_LIBRARY", name);
    symlink(standin::library(), setup.path(name)).unwrap();
    let [report, exposition] = ["doctor", "once"].map(|command| {
        let mut loader = Command::new(loader());
        loader.arg("--library-path").arg(setup.path(""));
        loader.arg(env!("CARGO_BIN_EXE_vramscope"));
        outcome(&mut run_as(&setup.command(command), loader)).1
    });
    let words: Vec<_> = report.split_whitespace().take(2).collect();
    assert_eq!(words, ["nvml", "ok"], "{report}");
    assert_eq!(Scrape::parse(&exposition).get(&used(0)), Some(7.0 * GIB));
}

#[test]
fn a_child_can_be_started_after_the_binary_was_replaced() {
    assert_survives_an_upgrade(|binary| Command::new(binary));
}

#[test]
fn under_the_dynamic_loader_a_child_can_be_started_after_the_binary_was_replaced() {
    assert_survives_an_upgrade(|binary| {
        let mut loader = Command::new(loader());
        loader.arg(binary);
        loader
    });
}

fn assert_survives_an_upgrade(launcher: fn(&Path) -> Command) {
    let scenario = Scenario::new("gpu 0");
    let setup = Setup::new().gpus(&scenario);
    // A link, since running a fresh copy can fail with "text file busy" while other tests fork.
    let folder = tempfile::TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let binary = folder.path().join("vramscope");
    fs::hard_link(env!("CARGO_BIN_EXE_vramscope"), &binary).unwrap();
    let command = run_as(&setup.command("serve"), launcher(&binary));
    let agent = setup.start_command(command, File::create(setup.path("stdout")).unwrap());
    agent.expect(&up(0), 1.0);
    write_file(&binary, "not a program");

    let child = only_child(&agent);
    kill_process(Pid::from_raw(child.cast_signed()).unwrap(), Signal::KILL).unwrap();
    eventually("a new child", || {
        (scenario.calls("nvmlInit") > 1).then_some(())
    });
    assert_fresh(&scenario, &agent, 0, 7);
}

#[test]
fn the_childs_flag_is_refused_to_users() {
    let (code, _, stderr) = outcome(crate::support::vramscope().args(["--nvml-child", "a", "b"]));
    assert_eq!(code, Some(2));
    assert!(stderr.contains("for the agent's own use"), "{stderr}");
}
