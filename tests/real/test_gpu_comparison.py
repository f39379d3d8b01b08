"""The comparison of tests/gpu/run, on the agent's series for the machines of real nvidia-smi captures."""

import itertools
import re
from collections.abc import Callable
from xml.etree.ElementTree import fromstring, tostring

import pytest
import support.gpu_check  # noqa: F401

# isort: split
from gpucheck import exposition
from gpucheck.comparison import Finding, Status, compare
from gpucheck.expected import Key, expected
from gpucheck.exposition import Series
from gpucheck.families import COMPARED, NOT_COMPARED, PCIE_AVERAGE, PCIE_SAMPLE
from gpucheck.readings import passed_over, settle
from gpucheck.redaction import Redactor
from gpucheck.smi import Span
from support import ROOT, Scenario, Setup
from support.catalogue import labels_by_metric
from support.smi_captures import KEYS, Capture, captures, scenario

TEXT_CAPTURES = ("geforce-rtx-4080-super", "h100-80gb-hbm3", "h100-mig", "h200-mig", "l40s")
NAMES = ["tesla-t4", "a100-sxm4-v12", "qx-h100", "qx-b200", "qx-gb200", "qx-gb300"]
NAMES += [f"{model}-{phase}" for model in TEXT_CAPTURES for phase in ("idle", "load")]
LOADED = "h100-80gb-hbm3-load"
LICENCE = (
    "<vgpu_software_licensed_product><license_status>Licensed (Expiry: 2027-1-1 0:0:0 GMT)</license_status>"
    "</vgpu_software_licensed_product>"
)


def scrape(setup: Setup, capture: Capture, changes: str = "") -> list[Series]:
    setup.gpus(scenario(capture) + changes)
    return exposition.parse(setup.run("once").stdout)


def against(capture: Capture, *scrapes: list[Series], host_pids: bool = True) -> list[Finding]:
    return compare(scrapes, [expected(*capture)], host_pids)


def faults(findings: list[Finding]) -> dict[str, Status]:
    return {finding.key.describe(): finding.status for finding in findings if finding.status.is_fault}


def having(status: Status, findings: list[Finding]) -> set[Key]:
    return {finding.key for finding in findings if finding.status is status}


def edited(capture: Capture, pattern: str, replacement: str) -> Capture:
    xml, count = re.subn(pattern, replacement, capture.xml, flags=re.DOTALL)
    assert count, pattern
    return capture._replace(xml=xml)


def changed(series: list[Series], family: str, change: Callable[[float], float]) -> list[Series]:
    return [one._replace(value=change(one.value)) if one.family == family else one for one in series]


def test_every_capture_is_tested() -> None:
    assert sorted(captures()) == sorted(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_a_capture_agrees_and_each_of_its_values_could_have_failed(setup: Setup, name: str) -> None:
    capture = captures()[name]
    series = scrape(setup, capture)
    findings = against(capture, series)
    agreeing = having(Status.AGREES, findings)
    assert faults(findings) == {}
    assert passed_over(findings) == []
    assert len(agreeing) >= 70 * capture.xml.count("<gpu id")

    numbers = {key for key in agreeing if "label" not in dict(key.labels)}
    for wrong in (lambda value: 1000 * value + 2**40, lambda value: -abs(value) - 2**40):
        assert (
            having(Status.DIFFERS, against(capture, [s._replace(value=wrong(s.value)) for s in series]))
            == numbers
        )
    assert having(Status.MISSING, against(capture, [])) >= agreeing


def test_each_family_is_compared_in_some_capture_and_a_tenth_too_much_fails(setup: Setup) -> None:
    agreed, caught = set(), set()
    for name in ("tesla-t4", "qx-h100", "qx-gb200", LOADED, "h100-mig-load", "geforce-rtx-4080-super-load"):
        capture = edited(captures()[name], r"<([tr]x_util)>\d+", r"<\1>9000000")
        capture = edited(capture, "<uuid>", f"{LICENCE}<uuid>")
        series = scrape(setup, capture, "gpu * licensed=1")
        agreed |= {key.family for key in having(Status.AGREES, against(capture, series))}
        more = [one._replace(value=one.value * 1.1 or 1 << 22) for one in series]
        caught |= {key.family for key in having(Status.DIFFERS, against(capture, more))}
    assert agreed == set(COMPARED)
    # The look at the bus has a wider tolerance, and nvidia-smi gives only bounds for the peak.
    assert agreed - caught == {PCIE_AVERAGE, PCIE_SAMPLE, "vramscope_gpu_memory_peak_bytes"}


def test_every_gpu_family_is_either_compared_or_listed() -> None:
    page = (ROOT / "docs/metrics.md").read_text()
    sections = re.findall(r"(?ms)^## (?:GPU|MIG).*?(?=^## )", page)
    families = {name for section in sections for name in re.findall(r"(?m)^\| `(\w+)`", section)}
    families |= {name for name, labels in labels_by_metric().items() if "hw_model" in labels}
    assert families - {*COMPARED, *NOT_COMPARED} == set()
    assert {*COMPARED, *NOT_COMPARED} - set(labels_by_metric()) == set()
    assert not COMPARED.keys() & NOT_COMPARED.keys()


def test_a_new_family_or_label_is_a_fault(setup: Setup) -> None:
    series = scrape(setup, captures()[LOADED])
    [up] = [one for one in series if one.family == "vramscope_gpu_up"]
    added = [up._replace(family="vramscope_gpu_new"), up._replace(labels={**up.labels, "new": "1"}), up]
    assert faults(against(captures()[LOADED], series + added)) == {
        "vramscope_gpu_new": Status.UNLISTED,
        "vramscope_gpu_up{new=1}": Status.UNFOUNDED,
        "vramscope_gpu_up": Status.DIFFERS,
    }


def test_no_series_of_the_fullest_scenario_is_passed_over(setup: Setup) -> None:
    setup.gpus(Scenario.named("everything"))
    series = exposition.parse(setup.run("once").stdout)
    findings = compare([series], [{}], host_pids=True)
    assert {finding.status for finding in findings} == {Status.UNFOUNDED, Status.NOT_COMPARED}
    with_gpu = [one for one in series if "hw_id" in one.labels]
    assert len([f for f in findings if "label" not in dict(f.key.labels) and f.key.gpu]) == len(with_gpu)


@pytest.mark.parametrize("name", ["tesla-t4", "qx-gb300", "a100-sxm4-v12", "l40s-load"])
def test_readings_that_are_alike_in_a_capture_are_not_mixed_up(setup: Setup, name: str) -> None:
    """A real capture has many zeros and equal clocks. Here the readings of each unit are far apart."""
    root = fromstring(captures()[name].xml)
    gpu = root.find("gpu")
    assert gpu is not None
    steps = {"C": 5, "%": 11, "MHz": 400, "us": 10**6, "KB/s": 10**6, "x": 4, "": 1}
    counts = {unit: itertools.count(1) for unit in steps}
    elements = [gpu.find(path) for paths in KEYS.values() for path in paths.split()]
    for element in [*elements, *gpu.findall("ecc_errors/*/*")]:
        if element is not None and (number := re.fullmatch(r"-?\d+( ?)(\S*)", element.text or "")):
            if number[2] in steps:
                element.text = f"{next(counts[number[2]]) * steps[number[2]]}{number[1]}{number[2]}"
    reasons = [element for element in gpu.iter() if "_reason_" in element.tag]
    flags = [element for element in elements if element is not None and element.text == "No"]
    # Over these rounds, each flag has a pattern of its own.
    for bit in range(5):
        for position, element in enumerate(reasons + flags, 1):
            element.text = (("No", "Yes") if element in flags else ("Not Active", "Active"))[
                position >> bit & 1
            ]
        capture = captures()[name]._replace(xml=tostring(root, encoding="unicode"))
        assert faults(against(capture, scrape(setup, capture))) == {}


@pytest.mark.parametrize(
    ("change", "series", "status"),
    [
        ("gpu 0 power=62.9W", "hw_power_watts", Status.DIFFERS),
        ("gpu 0 temperature=70", "hw_temperature_celsius{hw_sensor_location=gpu}", Status.DIFFERS),
        ("gpu 0 max_sm_clock=1979", "vramscope_gpu_clock_limit_hertz{clock=sm}", Status.DIFFERS),
        ("gpu 0 memory_reserved=481MiB", "vramscope_gpu_memory_reserved_bytes", Status.DIFFERS),
        ("gpu 0 ecc_corrected=1", "hw_errors_total{error_type=corrected}", Status.DIFFERS),
        ("gpu 0 minor=5", "vramscope_gpu_info{label=minor_number}", Status.DIFFERS),
        ("gpu 0 pci=1:2:3", "vramscope_gpu_info{label=pci_bus_id}", Status.DIFFERS),
        ("gpu 0 power_limit=NOT_SUPPORTED", "vramscope_gpu_power_limit_watts", Status.MISSING),
        ("gpu 0 serial=1", "vramscope_gpu_board_info{label=hw_serial_number}", Status.DIFFERS),
        ("gpu 0 vbios=UNKNOWN", "vramscope_gpu_board_info{label=hw_firmware_version}", Status.MISSING),
        ("gpu 0 fabric_clique=1", "vramscope_gpu_fabric_info{label=clique_id}", Status.DIFFERS),
        ("gpu 0 fabric_health=8", "vramscope_gpu_fabric_condition{reason=route_recovery}", Status.UNFOUNDED),
        ("gpu 0 sram_corrected=1", "vramscope_gpu_sram_errors_total{error_type=corrected}", Status.DIFFERS),
        ("gpu 0 tpc_repair_pending=1", "vramscope_gpu_repair_pending{part=tpc}", Status.DIFFERS),
        ("gpu 0 module_power=400W", "vramscope_gpu_module_power_watts", Status.UNFOUNDED),
        ("gpu 0 fans=1 fan_speed=0", "hw_fan_speed_ratio{fan=0}", Status.UNFOUNDED),
        ("gpu 0 retired_pending=0", "vramscope_gpu_page_retirement_pending", Status.UNFOUNDED),
    ],
)
def test_one_wrong_answer_of_the_driver_is_one_fault(
    setup: Setup, change: str, series: str, status: Status
) -> None:
    capture = captures()[LOADED]
    assert faults(against(capture, scrape(setup, capture, change))) == {series: status}


@pytest.mark.parametrize(
    ("tag", "words"),
    [
        ("state", "In Progress"),
        ("status", "Unknown Error"),
        ("summary", "Limited Capacity"),
        ("bandwidth", "Degraded"),
        ("route_recovery_in_progress", "True"),
        ("route_unhealthy", "True"),
        ("access_timeout_recovery", "True"),
        ("incorrect_configuration", "Insufficient NVLinks"),
        ("partition_assigned", "False"),
        ("gpu_recovery_action", "Recover IMEX Domain"),
        ("gpu_recovery_action", "System Reboot"),
        ("chassis_serial_number", ""),
        ("slot_number", "N/A"),
        ("tray_index", "17"),
    ],
)
def test_a_change_in_a_rack_agrees_only_if_the_agent_shows_it(setup: Setup, tag: str, words: str) -> None:
    before = captures()["qx-gb300"]
    after = edited(before, f"<{tag}>[^<]*", f"<{tag}>{words}")
    series = scrape(setup, after)
    findings = against(after, series)
    assert faults(findings) == {} and passed_over(findings) == []
    assert faults(against(before, series))


@pytest.mark.parametrize("tag", ["state", "summary", "bandwidth", "gpu_recovery_action"])
def test_words_that_the_check_does_not_know_are_no_pass(setup: Setup, tag: str) -> None:
    capture = captures()["qx-gb300"]
    assert passed_over(against(edited(capture, f"<{tag}>[^<]*", f"<{tag}>Novel"), scrape(setup, capture)))


def test_each_modules_power_is_wanted_once_even_after_redaction(setup: Setup) -> None:
    serials = iter(["1650000000011", "1650000000011", "1650000000022", "1650000000022"])
    capture = captures()["qx-gb200"]
    capture = capture._replace(xml=re.sub("(?<=<serial>)0+", lambda _: next(serials), capture.xml))
    setup.gpus(scenario(capture))
    texts = [*capture, setup.run("once").stdout]
    redacted = list(map(Redactor(texts, {}, {}), texts))
    assert not re.search("16500000|1111-2222-3333", "".join(redacted))
    for xml, listing, metrics in (texts, redacted):
        findings = against(Capture(xml, listing), exposition.parse(metrics))
        power = [one.ours for one in findings if one.key.family == "vramscope_gpu_module_power_watts"]
        assert faults(findings) == {} and sorted(power) == ["459.8", "467.17", "absent", "absent"]


def test_units_are_those_of_the_metric_reference() -> None:
    xml = """<nvidia_smi_log><gpu><uuid>GPU-1</uuid><fan_speed>30 %</fan_speed>
        <fb_memory_usage><total>3 MiB</total></fb_memory_usage><clocks><sm_clock>5 MHz</sm_clock></clocks>
        <clocks_event_reasons_counters><clocks_event_reasons_counters_sw_power_cap>2000000 us
        </clocks_event_reasons_counters_sw_power_cap></clocks_event_reasons_counters></gpu></nvidia_smi_log>"""
    values = expected(xml, "GPU 0: A (UUID: GPU-1)")
    assert {
        key.describe(): value.low for key, value in values.items() if isinstance(value, Span)
    }.items() >= {
        "hw_fan_speed_ratio{fan=0}": 0.3,
        "hw_gpu_memory_limit_bytes": 3_145_728,
        "vramscope_gpu_clock_hertz{clock=sm}": 5_000_000,
        "vramscope_gpu_throttled_seconds_total{reason=power}": 2,
    }.items()


def test_a_container_hides_processes_from_nvidia_smi_but_not_from_the_agent(setup: Setup) -> None:
    series = scrape(setup, captures()[LOADED])
    inside = edited(captures()[LOADED], "<process_info>.*</process_info>", "")
    assert faults(against(inside, series, host_pids=False)) == {}
    assert faults(against(inside, series))["vramscope_gpu_processes"] is Status.DIFFERS
    # What nvidia-smi does list there is still compared.
    wrong = changed(series, "vramscope_process_gpu_memory_bytes", lambda size: size / 2)
    assert len(faults(against(captures()[LOADED], wrong, host_pids=False))) == 3


def test_mig_without_privileges(setup: Setup) -> None:
    capture = captures()["h200-mig-load"]
    series = scrape(setup, capture, "driver privileged=0")
    root = fromstring(capture.xml)
    sram = [element for element in root.iter() if element.tag.startswith("sram_")]
    for element in root.findall("gpu/fb_memory_usage/*") + sram:
        element.text = "Insufficient Permissions"
    assert faults(against(capture._replace(xml=tostring(root, encoding="unicode")), series)) == {}
    assert faults(against(capture, series))["hw_gpu_memory_usage_bytes"] is Status.MISSING


def test_a_gpu_that_shares_the_hosts_memory(setup: Setup) -> None:
    capture = edited(captures()[LOADED], r"<(total|reserved|used|free)>\d+ MiB", r"<\1>N/A")
    findings = against(capture, scrape(setup, capture))
    assert faults(findings) == {}
    assert [one.ours for one in findings if one.key.labels == (("label", "memory_kind"),)] == ["unified"]


@pytest.mark.parametrize(("version", "is_missed"), [("550.163.01", False), ("570.86.15", True)])
def test_the_margin_is_wanted_only_where_nvml_has_it(setup: Setup, version: str, is_missed: bool) -> None:
    capture = edited(captures()[LOADED], "<driver_version>[^<]*", f"<driver_version>{version}")
    series = scrape(setup, capture, "fault 0 nvmlDeviceGetMarginTemperature FUNCTION_NOT_FOUND")
    assert ("vramscope_gpu_temperature_margin_celsius" in faults(against(capture, series))) == is_missed


def test_output_that_is_not_clean_xml_is_read() -> None:
    capture = captures()["tesla-t4"]
    untidy = edited(capture, "<process_name>python", "<process_name>browser --a=1&b=<2>").xml
    assert expected(f"{untidy}\nWARNING: infoROM is corrupted", capture.listing) == expected(*capture)


def test_a_reading_that_moves_is_held_against_all_of_the_captures(setup: Setup) -> None:
    cool, family = captures()[LOADED], "hw_temperature_celsius"
    hot = edited(cool, r"<(gpu|memory)_temp>\d+", r"<\1_temp>80")
    series = scrape(setup, cool)

    def fails(*degrees: float) -> bool:
        scrapes = [changed(series, family, lambda _, one=one: one) for one in degrees]
        return bool(faults(compare(scrapes, [expected(*cool), expected(*hot)], host_pids=True)))

    assert not fails(70, 82, 60) and not fails(70, 99, 70)
    assert fails(83, 83, 70)
    gone = [one for one in series if one.family != family]
    assert set(faults(against(cool, series, series, gone)).values()) == {Status.MISSING}
    # A value that should stand still may not be off even once.
    once_off = changed(series, "vramscope_gpu_pcie_max_lanes", lambda lanes: lanes / 2)
    assert faults(against(cool, series, series, once_off)) == {"vramscope_gpu_pcie_max_lanes": Status.DIFFERS}


def test_a_second_window_clears_only_readings_that_move(setup: Setup) -> None:
    capture = captures()[LOADED]
    right = against(capture, scrape(setup, capture))
    wrong = against(capture, scrape(setup, capture, "gpu 0 power=9W pcie_replays=77 encoder=UNKNOWN"))
    lasting = {"vramscope_gpu_pcie_replays_total", "hw_gpu_utilization_ratio{hw_gpu_task=encoder}"}
    for windows in ((wrong, right), (right, wrong)):
        settled, cleared = settle(*windows)
        assert (set(faults(settled)), set(faults(cleared))) == (lasting, {"hw_power_watts"})
    assert set(faults(settle(wrong, wrong)[0])) == lasting | {"hw_power_watts"}
