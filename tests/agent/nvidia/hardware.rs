//! The fabric, SRAM, repairs, links and identity of Hopper and Blackwell GPUs.

use super::*;

/// The value of `label` in the GPU's only series of the family, and the series' value.
fn state(scrape: &Scrape, gpu: u32, family: &str, label: &str) -> Option<(String, f64)> {
    let series = scrape.all(&on(gpu, family));
    assert!(series.len() <= 1, "{family}");
    series
        .first()
        .map(|it| (it.labels[label].clone(), it.value))
}

#[test]
fn a_gpu_is_in_its_fabric_only_once_its_registration_has_succeeded() {
    let scrape = once(
        "gpu 0-3 model=gb200 fabric_clique=7
         gpu 1 fabric_state=2
         gpu 2 fabric_status=UNKNOWN
         gpu 3 fabric_state=0
         gpu 4 model=t4",
    );
    let states =
        [0, 1, 2, 3, 4].map(|it| state(&scrape, it, "vramscope_gpu_fabric_registered", "state"));
    let expected = [
        Some(("registered", 1.0)),
        Some(("in_progress", 0.0)),
        Some(("failed", 0.0)),
        None,
        None,
    ];
    assert_eq!(
        states,
        expected.map(|it| it.map(|(name, value)| (name.into(), value)))
    );
    assert_eq!(scrape.all("vramscope_gpu_fabric_info").len(), 1);
    assert!(scrape.has(&on(0, r#"vramscope_gpu_fabric_info{clique_id="7"}"#)));
}

#[test]
fn an_older_driver_gives_as_much_of_the_fabric_as_it_knows() {
    for (version, has_conditions, has_summary) in [
        ("535.104.05", false, false),
        ("570.172.08", true, false),
        ("590.48.01", true, true),
    ] {
        let scrape = once(&format!(
            "driver version={version}\ngpu 0 model=gb200 fabric_health=0x9 fabric_summary=3"
        ));
        assert_eq!(scrape.get("vramscope_gpu_fabric_registered"), Some(1.0));
        let conditions = scrape.all("vramscope_gpu_fabric_condition");
        let conditions = conditions
            .iter()
            .map(|it| (it.labels["reason"].as_str(), it.value));
        let all = [("degraded_bandwidth", 1.0), ("route_recovery", 0.0)];
        assert_eq!(
            Vec::from_iter(conditions),
            all[..2 * usize::from(has_conditions)]
        );
        let summary = state(&scrape, 0, "vramscope_gpu_fabric_healthy", "state");
        assert_eq!(
            summary,
            has_summary.then(|| ("limited_capacity".into(), 0.0))
        );
    }
}

#[test]
fn one_links_recoveries_and_error_rate_are_its_own() {
    let scrape = once(
        "gpu 0 model=gb200
         link 0 14 nvlink_failed_recoveries=2 nvlink_effective_ber=3e-12
         link 0 0 nvlink_effective_ber=NOT_SUPPORTED",
    );
    let of_link = |link| {
        [
            format!(r#"vramscope_gpu_nvlink_recoveries_total{{link="{link}",outcome="failed"}}"#),
            format!(
                r#"vramscope_gpu_nvlink_bit_error_ratio{{link="{link}",error_type="effective"}}"#
            ),
        ]
        .map(|series| scrape.get(&series))
    };
    assert_eq!(of_link(14), [Some(2.0), Some(3e-12)]);
    assert_eq!(of_link(13), [Some(0.0), Some(0.0)]);
    assert_eq!(of_link(0), [Some(0.0), None]);
}

#[test]
fn the_newer_recovery_actions_have_names() {
    let scrape = once("gpu 0 recovery_action=5\ngpu 1 recovery_action=6\ngpu 2 recovery_action=7");
    let actions = [0, 1, 2].map(|it| state(&scrape, it, "vramscope_gpu_recovery_needed", "action"));
    let names = ["recover_imex_domain", "bus_reset", "system_reboot"];
    assert_eq!(actions, names.map(|name| Some((name.into(), 1.0))));
}

#[test]
fn a_modules_power_is_counted_once_and_an_unknown_place_has_no_label() {
    let scrape = once(
        "gpu 0-3 model=gb200 module_power=467W tray=4
         gpu 0-1 serial=A
         gpu 2-3 serial=B tray=255 vbios=NOT_SUPPORTED",
    );
    let power = [0, 1, 2, 3].map(|gpu| scrape.get(&on(gpu, "vramscope_gpu_module_power_watts")));
    assert_eq!(power, [Some(467.0), None, Some(467.0), None]);
    for (gpu, labels) in [
        (1, r#"hw_serial_number="A",tray="4""#),
        (3, r#"hw_serial_number="B",tray="",hw_firmware_version="""#),
    ] {
        assert!(scrape.has(&on(gpu, &format!("vramscope_gpu_board_info{{{labels}}}"))));
    }
}

#[test]
fn calls_that_ask_for_a_reset_cost_only_their_own_readings() {
    let (scenario, agent) = start("gpu 0-2 model=a100 ecc_uncorrected=2");
    scenario.append(
        "gpu 0 recovery_action=4
         gpu 1 recovery_action=NOT_SUPPORTED
         fault 0-1 nvmlDeviceGetTemperatureThreshold RESET_REQUIRED
         fault 0-1 nvmlDeviceGetPcieReplayCounter RESET_REQUIRED
         fault 2 * RESET_REQUIRED
         fault 2 nvmlDeviceGetFieldValues ok",
    );
    for (gpu, action) in [(0, "drain_and_reset"), (1, "reset"), (2, "reset")] {
        agent.expect(&on(gpu, "vramscope_gpu_pcie_replays_total"), None);
        let needed = format!(r#"vramscope_gpu_recovery_needed{{action="{action}"}}"#);
        let scrape = agent.expect(&on(gpu, &needed), 1.0);
        let errors = r#"hw_errors_total{error_type="uncorrected"}"#;
        assert_eq!(scrape.get(&on(gpu, errors)), Some(2.0));
        assert_eq!(
            scrape.get(&on(gpu, r#"hw_status{hw_state="degraded"}"#)),
            Some(1.0)
        );
    }
    assert_fresh(&scenario, &agent, 1, 7);
    assert!(agent.events(STATE).is_empty());
    assert_eq!(scenario.calls("nvmlInit"), 1);
}

#[test]
fn a_gpu_that_gives_no_uuid_until_it_is_reset_has_its_readings_under_its_address() {
    let scrape = once("gpu 0 ecc_uncorrected=2\nfault 0 nvmlDeviceGetUUID RESET_REQUIRED");
    let errors = r#"hw_errors_total{hw_id="0000:0a:00.0",error_type="uncorrected"}"#;
    assert_eq!(scrape.get(errors), Some(2.0));
}
