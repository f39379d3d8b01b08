//! The causes and remedies that `doctor` names.

use std::os::unix::fs::symlink;

use super::*;

/// Checks the state that `doctor` gives the NVML source, and the lines below it.
#[track_caller]
fn assert_doctor_reports(setup: &Setup, state: &str, phrases: &[&str]) {
    let (code, report, _) = outcome(&mut setup.command("doctor"));
    let mut lines = report.lines().skip_while(|line| !line.starts_with("nvml"));
    assert_eq!(
        lines.next().unwrap().split_whitespace().nth(1),
        Some(state),
        "{report}"
    );
    let said: String = lines.take_while(|line| line.starts_with(' ')).collect();
    for phrase in phrases {
        assert!(said.contains(phrase), "no {phrase:?} in:\n{report}");
    }
    assert!(state != "failed" || code == Some(1));
}

#[track_caller]
fn assert_diagnosis(lines: &str, state: &str, phrases: &[&str]) {
    assert_doctor_reports(&Setup::new().gpus(&Scenario::new(lines)), state, phrases);
}

#[test]
fn a_missing_library_is_a_fault_only_where_there_is_a_gpu_or_its_kernel_driver() {
    let setup = Setup::new();
    assert_doctor_reports(&setup, "absent", &["no NVIDIA driver", "--nvml.library"]);
    add_pci_gpu(&setup, 0);
    assert_doctor_reports(&setup, "failed", &["on the PCI bus", "install the driver"]);
    write_file(setup.path("proc/driver/nvidia/version"), "NVRM\n");
    assert_doctor_reports(
        &setup,
        "failed",
        &[
            "without the NVIDIA runtime",
            "NVIDIA_DRIVER_CAPABILITIES=utility",
        ],
    );
}

#[test]
fn a_file_that_is_no_library_is_named() {
    let setup = Setup::new();
    write_file(setup.path("libnvidia-ml.so.1"), "text");
    assert_doctor_reports(&setup, "absent", &["libnvidia-ml.so.1: "]);
    assert_doctor_reports(
        &setup.env("VRAMSCOPE_NVML_LIBRARY", ""),
        "absent",
        &["turned off"],
    );
}

#[test]
fn each_startup_failure_has_its_remedy() {
    for (fault, state, phrases) in [
        (
            "DRIVER_NOT_LOADED",
            "absent",
            ["not loaded", "modprobe nvidia"],
        ),
        (
            "LIB_RM_VERSION_MISMATCH",
            "failed",
            ["version mismatch", "reboot"],
        ),
        (
            "NO_PERMISSION",
            "failed",
            ["no permission", "/dev/nvidiactl"],
        ),
        ("UNKNOWN", "failed", ["unknown error", "restarted"]),
        ("crash", "failed", ["crashed", "nvidia-smi"]),
    ] {
        assert_diagnosis(
            &format!("gpu 0\nfault * nvmlInit* {fault}"),
            state,
            &phrases,
        );
    }
    assert_diagnosis("", "absent", &["has no GPUs", "NVIDIA_VISIBLE_DEVICES=all"]);
}

#[test]
fn a_gpu_that_is_down_or_forbidden_is_named() {
    assert_diagnosis(
        "gpu 0\nfault 0 * GPU_IS_LOST",
        "failed",
        &["every NVIDIA GPU is down", "SIGUSR1"],
    );
    let forbidden = "fault 1 nvmlDeviceGetHandleBy* NO_PERMISSION";
    let lines = format!("gpu 0-2\nfault 2 * RESET_REQUIRED\n{forbidden}");
    assert_diagnosis(
        &lines,
        "ok",
        &["GPU 1: no permission", "GPU 2: down: it needs a reset"],
    );
    assert!(!once(&lines).has(&up(1)));
    assert_diagnosis(
        "gpu 0\nfault 0 * NO_PERMISSION",
        "failed",
        &["no permission to open any"],
    );
}

#[test]
fn every_missing_reading_has_a_reason() {
    assert_diagnosis(
        "driver privileged=0
         gpu 0-1 model=t4 utilization=808334905 power=UNKNOWN
         gpu 2
         mig 2 0 profile=1g.10gb",
        "ok",
        &[
            "GPU 0, 1: dropped as implausible: utilisation",
            "GPU 0, 1: failed (the driver gives an unknown error): power",
            "GPU 0, 1: not supported: MIG, NVLink",
            "GPU 2: no permission: ",
            "NVIDIA_MIG_MONITOR_DEVICES",
        ],
    );
}

#[test]
fn a_container_outside_the_hosts_pid_namespace_is_reported() {
    assert_diagnosis("gpu 0\nprocess 0 42", "ok", &["cannot be named", "hostPID"]);

    let scenario = Scenario::new("gpu 0");
    let setup = Setup::new().gpus(&scenario);
    fs::create_dir_all(setup.path("proc/self/ns")).unwrap();
    symlink("pid:[4026532999]", setup.path("proc/self/ns/pid")).unwrap();
    assert_doctor_reports(
        &setup,
        "ok",
        &["outside the host's PID namespace", "--pid=host"],
    );
    // Mounting the host's procfs is enough. The agent recognises it by its kernel threads.
    let kernel_thread = format!("2 (kthreadd) S 0 0 0 0 -1 2129984{}\n", " 0".repeat(43));
    write_file(setup.path("proc/2/stat"), kernel_thread);
    assert!(
        !outcome(&mut setup.command("doctor"))
            .1
            .contains("PID namespace")
    );
}

#[test]
fn gpus_on_the_bus_are_counted_without_a_driver() {
    let setup = Setup::new();
    assert!(!setup.once().has("vramscope_gpu_pci_devices"));
    let [_, audio, passed_through, other_make, _] =
        [0, 1, 2, 3, 4].map(|gpu| add_pci_gpu(&setup, gpu));
    write_pci(&setup, &audio, "class", "0x040300");
    write_pci(&setup, &other_make, "vendor", "0x1a03");
    let link = setup.path(&format!("sys/bus/pci/devices/{passed_through}/driver"));
    symlink("../../drivers/vfio-pci", link).unwrap();
    assert_eq!(setup.once().get("vramscope_gpu_pci_devices"), Some(2.0));
}
