//! `packaging/slurm/vramscope-job-mapping`, with the variables that Slurm gives it, and the agent
//! that reads its folder.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;
use std::time::{Duration, SystemTime};

use super::job_mapping::{doctor, held, mapped};
use super::node::{gpu_uuid, write};
use crate::support::standin::Scenario;
use crate::support::{Setup, outcome, write_file};

/// The minors of four GPUs, by NVML's index.
const MINORS: [u32; 4] = [2, 3, 0, 1];
const PLAIN: &str = "Name=gpu File=/dev/nvidia[0-3]";

struct SlurmNode {
    setup: Setup,
    scenario: Scenario,
}

impl SlurmNode {
    fn new(gres_conf: &str) -> Self {
        let scenario = Scenario::new("gpu 0-3");
        let setup = mapped(&scenario);
        let node = Self { setup, scenario };
        for (index, minor) in (0..).zip(MINORS) {
            node.scenario.append(&format!("gpu {index} minor={minor}"));
            let uuid = gpu_uuid(index);
            node.write(
                &format!("proc/driver/nvidia/gpus/0000:{index}a:00.0/information"),
                &format!("Model: \t\t H100\nGPU UUID: \t {uuid}\nDevice Minor: \t {minor}\nGPU Excluded:\t No\n"),
            );
        }
        node.write("proc/sys/kernel/random/boot_id", "first\n");
        node.write("slurm/gres.conf", gres_conf);
        node.write(
            "settings",
            &format!("PATH={}:$PATH", node.setup.path("bin").display()),
        );
        node.squeue("exit 1");
        node
    }

    fn write(&self, path: &str, text: &str) {
        write_file(self.setup.path(path), text);
    }

    fn squeue(&self, script: &str) {
        self.write(
            "bin/squeue",
            &format!("#!/bin/sh\necho >>\"$0.calls\"\n{script}\n"),
        );
        let executable = fs::Permissions::from_mode(0o755);
        fs::set_permissions(self.setup.path("bin/squeue"), executable).unwrap();
    }

    fn script(&self, context: &str, job: u32) -> Command {
        let script = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/packaging/slurm/vramscope-job-mapping"
        );
        let mut command = Command::new(script);
        command.env_clear().envs([
            ("VRAMSCOPE_SLURM_SETTINGS", self.setup.path("settings")),
            ("VRAMSCOPE_SLURM_JOB_MAPPING_DIR", self.setup.path("jobs")),
            ("VRAMSCOPE_PATH_PROCFS", self.setup.path("proc")),
            ("VRAMSCOPE_PATH_SYSFS", self.setup.path("sys")),
            ("SLURM_CONF", self.setup.path("slurm/slurm.conf")),
        ]);
        command.envs([
            ("SLURMD_NODENAME", "r2n07"),
            ("SLURM_SCRIPT_CONTEXT", context),
            ("SLURM_JOB_ID", &job.to_string()),
        ]);
        command
    }

    fn prolog(&self, job: u32, gpus: &str) -> Command {
        let mut command = self.script("prolog_slurmd", job);
        command.envs([("SLURM_JOB_GPUS", gpus), ("CUDA_VISIBLE_DEVICES", gpus)]);
        command
    }

    /// What dcgm-exporter would find, in the form of [`held`].
    fn files(&self) -> Vec<String> {
        let mut rows = Vec::new();
        for file in fs::read_dir(self.setup.path("jobs")).unwrap().flatten() {
            let jobs = fs::read_to_string(file.path()).unwrap_or_default();
            rows.extend((jobs.lines()).map(|job| format!("{job} {}", file.file_name().display())));
        }
        rows.sort();
        rows
    }

    #[track_caller]
    fn assert_held(&self, expected: &[&str]) {
        assert_eq!(held(&self.setup.once()), expected);
        assert_eq!(self.files(), expected);
    }

    fn make_old(&self, file: &str) {
        let file = File::open(self.setup.path("jobs/vramscope").join(file)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(600))
            .unwrap();
    }
}

#[track_caller]
fn run(command: &mut Command) {
    assert_eq!(outcome(command), (Some(0), String::new(), String::new()));
}

#[test]
fn slurms_index_finds_the_gpu_however_gres_conf_is_written() {
    let shared = "AutoDetect=nvml\nNodeName=r1n[01-20] Name=gpu File=/dev/nvidia0\n\
        nodename=login,r[2-3]n[01,05-09] autodetect=off name=gpu \\\r\n file = \"/dev/nvidia[1,3]\" # two\n\
        Name=shard Count=8 File=/dev/nvidia1";
    for (gres_conf, gpu) in [
        (PLAIN, 3),
        ("Name=gpu File=/dev/nvidia3\nName=gpu File=/dev/nvidia2", 0),
        (shared, 1),
        ("Include more.conf", 3),
        ("AutoDetect=nvml", 1),
        ("AutoDetect=nvml\nName=gpu File=/dev/nvidia[0,1,3]", 2),
        ("AutoDetect=nvidia", 3),
    ] {
        let node = SlurmNode::new(gres_conf);
        node.write("slurm/more.conf", PLAIN);
        run(&mut node.prolog(7, "1"));
        node.assert_held(&[&format!("7 {gpu}")]);
    }
}

#[test]
fn uuids_outrank_the_index_and_mig_instances_come_after_whole_gpus() {
    let node = SlurmNode::new("AutoDetect=nvml");
    node.scenario
        .append("mig 0 0 profile=3g.40gb gi=2\nmig 0 1 profile=1g.10gb gi=10");
    for instance in [2, 10] {
        let folder = format!("proc/driver/nvidia/capabilities/gpu2/mig/gi{instance}/ci0");
        node.write(&format!("{folder}/access"), "");
    }
    let instance = "MIG-00000000-0001-0000-0000-000000000000";
    run(node
        .prolog(7, "0,4")
        .env("CUDA_VISIBLE_DEVICES", format!("0,{instance}")));
    run(node.prolog(8, "1").env("CUDA_VISIBLE_DEVICES", gpu_uuid(3)));
    node.assert_held(&["7 0.10", "7 1", "8 3"]);
    assert_eq!(
        fs::read_to_string(node.setup.path("jobs/0.10")).unwrap(),
        "7\n"
    );

    let by_hand = "Name=gpu MultipleFiles=/dev/nvidia2,/dev/nvidia-caps/nvidia-cap[291,292]";
    node.write("slurm/gres.conf", by_hand);
    let minors = "config 1\ngpu2/gi2/access 291\ngpu2/gi2/ci0/access 292\n";
    node.write("proc/driver/nvidia-caps/mig-minors", minors);
    run(&mut node.prolog(9, "0"));
    node.assert_held(&["7 0.10", "7 1", "8 3", "9 0.2"]);
}

#[test]
fn a_render_node_is_recorded_by_its_pci_address() {
    let node = SlurmNode::new("Name=gpu File=/dev/dri/renderD[128-129]");
    node.write("sys/devices/0000:3a:00.0/vendor", "");
    node.write("sys/class/drm/renderD129/dev", "");
    let link = node.setup.path("sys/class/drm/renderD129/device");
    symlink(node.setup.path("sys/devices/0000:3a:00.0"), link).unwrap();
    run(&mut node.prolog(7, "1"));
    assert_eq!(held(&node.setup.once()), ["7 3"]);
}

#[test]
fn an_order_that_is_unknown_is_not_guessed_until_a_setting_gives_it() {
    let node = SlurmNode::new(
        "Name=gpu Type=a File=/dev/nvidia[0-1]\nName=gpu Type=b File=/dev/nvidia[2-3]",
    );
    run(&mut node.prolog(7, "0,1"));
    node.assert_held(&[]);
    let report = doctor(&node.setup);
    assert!(report.contains("could not tell which GPUs job 7 holds: Slurm calls them 0 1"));
    run(node
        .prolog(7, "0,1")
        .env("VRAMSCOPE_SLURM_GPUS", "/dev/nvidia[2,3,0,1]"));
    node.assert_held(&["7 0", "7 1"]);
}

#[test]
fn jobs_that_start_and_end_at_once_on_one_gpu_lose_no_line() {
    let node = SlurmNode::new(PLAIN);
    let run_all = |commands: Vec<Command>| {
        let children: Vec<_> = (commands.into_iter())
            .map(|mut it| it.spawn().unwrap())
            .collect();
        for mut child in children {
            assert!(child.wait().unwrap().success());
        }
    };
    let prologs = |jobs: std::ops::Range<u32>| jobs.map(|job| node.prolog(job, "2"));
    let epilogs = |jobs: std::ops::Range<u32>| jobs.map(|job| node.script("epilog_slurmd", job));
    run_all(prologs(10..18).collect());
    run_all(epilogs(10..16).chain(prologs(20..23)).collect());
    node.assert_held(&["16 0", "17 0", "20 0", "21 0", "22 0"]);
    run_all(epilogs(10..23).collect());
    assert!(!node.setup.path("jobs/0").exists());
    node.assert_held(&[]);
}

#[test]
fn a_hung_driver_does_not_hold_up_the_job() {
    let node = SlurmNode::new(PLAIN);
    let information = node
        .setup
        .path("proc/driver/nvidia/gpus/0000:1a:00.0/information");
    fs::remove_file(&information).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &information, 0o600.into()).unwrap();
    // Reads block until this is closed. Like Slurm, `run` waits for the end of the script's output.
    let _writer = File::options()
        .read(true)
        .write(true)
        .open(&information)
        .unwrap();
    run(&mut node.prolog(7, "0"));
    assert_eq!(
        (held(&node.setup.once()), node.files()),
        (vec!["7 2".into()], vec![])
    );
}

#[test]
fn nothing_makes_it_fail() {
    let node = SlurmNode::new(PLAIN);
    run(&mut node.script("prolog_slurmd", 7));
    run(&mut node.script("epilog_slurmd", 7));
    assert!(!node.setup.path("jobs").exists());
    node.write("jobs", "not a folder");
    assert_eq!(outcome(&mut node.prolog(7, "0")).0, Some(0));
    for settings in ["exit 1", "if (", "PATH=/nowhere", "set -eu"] {
        node.write("settings", settings);
        assert_eq!(outcome(&mut node.prolog(7, "0")).0, Some(0), "{settings}");
    }
}

#[test]
fn a_reboot_ends_every_job() {
    let node = SlurmNode::new(PLAIN);
    run(&mut node.prolog(7, "2,3"));
    node.write("proc/sys/kernel/random/boot_id", "second\n");
    assert_eq!(held(&node.setup.once()), [""; 0]);
    run(&mut node.prolog(8, "2"));
    node.assert_held(&["8 0"]);
}

#[test]
fn a_job_whose_epilog_was_missed_goes_once_slurm_says_that_it_has_ended() {
    let node = SlurmNode::new(PLAIN);
    let calls = || fs::read(node.setup.path("bin/squeue.calls")).map_or(0, |it| it.len());
    run(&mut node.prolog(7, "2"));
    write(
        &node.setup,
        "/system.slice/slurmstepd.scope/job_7",
        &[("cgroup.procs", "")],
    );
    node.make_old("7");
    run(&mut node.prolog(8, "2"));
    run(&mut node.prolog(9, "2"));
    assert_eq!(calls(), 0);

    node.make_old("8");
    node.make_old("9");
    for _ in 0..2 {
        run(&mut node.script("", 0));
    }
    assert_eq!(calls(), 1);
    node.assert_held(&["7 0", "8 0", "9 0"]);

    node.squeue("echo 7; echo 9");
    node.make_old(".asked");
    run(&mut node.script("", 0));
    node.assert_held(&["7 0", "9 0"]);
}
