"""`vramscope top` in tmux. tests/agent/top.rs has its plain table and its JSON."""

import os
import re
import signal
import unicodedata
from pathlib import Path

import pytest
from support import Agent, Scenario, Setup, eventually, request
from support.terminal import Terminal, top_command
from support.workloads import GIB, Pod, gpu_uuid, kubelet, slurm_cgroup, write_host, write_process

KEYS = "overview  health"
COLOUR = re.compile(r"\x1b\[(?:[34][0-8]|9[0-7])[;m]")
POOL = {"timestamp": "2026-09-21T14:13:51Z", "device_id": 0, "reserved_bytes": 8 * GIB}


def start_sixteen(setup: Setup) -> tuple[Scenario, Agent]:
    """Each GPU has two processes of one job."""
    write_host(setup.folder)
    lines = ["gpu 0-15 memory_used=60GiB utilization=90"]
    for gpu in range(16):
        for pid, gibibytes in ((1000 + gpu, 40), (2000 + gpu, 19)):
            lines.append(f"process {gpu} {pid} memory={gibibytes}GiB")
            write_process(setup.folder, pid, "python", slurm_cgroup(700 + gpu))
    setup.env["VRAMSCOPE_INGEST_TTL"] = "1h"
    return setup.gpus("\n".join(lines)), setup.start()


def gpu_rows(screen: str) -> list[int]:
    return [int(index) for index in re.findall(r"^ *!?(\d+) .*\d/79\.6", screen, re.MULTILINE)]


def has_ended(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_sixteen_gpus_fit_80_by_24_and_keys_reach_the_rest(setup: Setup) -> None:
    scenario, agent = start_sixteen(setup)
    agent.push(f"/v1/pools?source=trainer&gpu={gpu_uuid(6)}", POOL)
    scenario.append("gpu 3 remap_pending=1")
    terminal = Terminal(setup)
    terminal.run(top_command())
    screen = terminal.wait_for("warning: GPU 3", "job 715 59.0G", "EVENT", "processes+30", "allocators+1")
    assert screen.startswith("warning: GPU 3") and gpu_rows(screen) == list(range(16))
    assert re.search(r"^ !3 ▇+·+ 60.0/79.6 +▅+ +90%", screen, re.MULTILINE), screen
    assert screen.count(" python ") == 2 and "CONTAINER" not in screen
    for keys, expected in [
        ("p", "1-21 of 32"),
        ("Down", "2-22 of 32"),
        ("End", "12-32 of 32"),
        ("PageUp", "1-21 of 32"),
        ("Tab", "  6  trainer        8.0G"),
        ("e", "AGE LEVEL EVENT"),
        ("h", "held by "),
        ("g", gpu_uuid(0)),
        ("Escape", "processes+30"),
    ]:
        terminal.press(keys)
        terminal.wait_for(expected)


def test_it_follows_a_resize_and_survives_tiny_terminals(setup: Setup) -> None:
    start_sixteen(setup)
    terminal = Terminal(setup)
    terminal.run(top_command())
    terminal.wait_for(KEYS, "job 715")
    pid = terminal.job()
    terminal.resize(280, 80)
    screen = terminal.wait_for("MODEL", "BUSY 10m", "GPU 15 memory, 10m", " 2015 ")
    assert "processes+" not in screen
    terminal.resize(40, 8)
    assert gpu_rows(terminal.wait_for("g+11 p+32")) == list(range(5))
    for columns, rows in [(1, 1), (2, 30), (9, 2), (120, 1), (17, 3)]:
        terminal.resize(columns, rows)
        terminal.wait_until("the headline", lambda screen: screen.startswith(("…", "h")))
        for key in ("h", "g", "End", "p", "PageDown", "a", "e", "o"):
            terminal.press(key)
    terminal.resize(80, 24)
    terminal.wait_until("all GPUs", lambda screen: KEYS in screen and gpu_rows(screen) == list(range(16)))
    assert terminal.job() == pid


@pytest.mark.parametrize("ending", ["q", "C-c", signal.SIGTERM, signal.SIGHUP])
def test_the_terminal_is_left_as_it_was(setup: Setup, ending: str | signal.Signals) -> None:
    setup.start()
    terminal = Terminal(setup)
    terminal.run("stty erase ^H; echo earlier $((6 * 7))")
    terminal.wait_for("earlier 42")
    before = terminal.state()
    terminal.run(top_command())
    terminal.wait_for(KEYS)
    assert terminal.state() != before
    pid = terminal.job()
    if isinstance(ending, str):
        terminal.press(ending)
    else:
        os.kill(pid, ending)
    eventually("top to end", lambda: has_ended(pid))
    terminal.run("echo status $?")
    status = {"q": 0, "C-c": 130, signal.SIGTERM: 143, signal.SIGHUP: 129}[ending]
    assert KEYS not in terminal.wait_for("earlier 42", f"status {status}")
    assert terminal.state() == before


def test_ctrl_z_gives_the_terminal_back_until_fg(setup: Setup) -> None:
    setup.start()
    terminal = Terminal(setup)
    before = terminal.state()
    terminal.run(top_command())
    terminal.wait_for(KEYS)
    pid = terminal.job()
    for resume in ("fg", "bg; sleep 1; fg", "kill %1; bg"):
        terminal.wait_for(KEYS)
        terminal.press("C-z")
        eventually("top to stop", lambda: ") T " in Path(f"/proc/{pid}/stat").read_text())
        terminal.wait_for("Stopped")
        assert terminal.state() == before
        terminal.run(resume)
    eventually("top to end", lambda: has_ended(pid))
    assert terminal.state() == before


def test_without_a_shell_ctrl_z_does_nothing_and_a_closed_terminal_ends_it(setup: Setup) -> None:
    setup.start()
    terminal = Terminal(setup, command=f"exec {top_command()}")
    terminal.wait_for(KEYS)
    terminal.press("C-z", "e")
    terminal.wait_until("the events", lambda screen: "recent events" in screen or "EVENT" in screen)
    pid = int(terminal.value("pane_pid"))
    terminal.tmux("kill-session")
    eventually("top to end", lambda: has_ended(pid))


def test_old_figures_are_marked_until_the_agent_is_back(setup: Setup) -> None:
    scenario = setup.gpus("gpu 0 memory_used=9GiB")
    agent = setup.start()
    terminal = Terminal(setup)
    terminal.run(top_command())
    terminal.wait_for("healthy: 1 GPU", " 9.0/79.6")

    def wait_for_age(cause: str) -> None:
        marked = re.compile(f"{cause}: these figures are ([5-9]|\\d\\d+)s old")
        assert "/79.6" in terminal.wait_until(cause, marked.match)
        assert not COLOUR.search(terminal.screen(with_styles=True).split("\n")[1].split("healthy")[1])

    agent.process.child.send_signal(signal.SIGSTOP)
    wait_for_age("the agent does not answer")
    scenario.append("gpu 0 memory_used=20GiB")
    agent.process.child.send_signal(signal.SIGCONT)
    assert "old" not in terminal.wait_for("20.0/79.6")
    agent.process.terminate()
    scenario.append("gpu 0 memory_used=30GiB")
    wait_for_age("no agent is running")
    assert "20.0/79.6" in terminal.screen()
    setup.start()
    assert "old" not in terminal.wait_for("30.0/79.6")


def test_without_an_agent_it_reads_the_gpus_until_one_starts(setup: Setup) -> None:
    scenario = setup.gpus("gpu 0-1 memory_used=9GiB")
    terminal = Terminal(setup)
    terminal.run(top_command())
    terminal.wait_for("healthy: 2 GPUs", "no agent is running", " 9.0/79.6")
    scenario.append("fault 1 * GPU_IS_LOST")
    terminal.wait_for("critical: GPU 1", " !1 lost: ")
    pid = terminal.job()

    def children() -> str:
        return "".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))

    assert children() and not (setup.folder / "state").exists()
    setup.start()
    terminal.wait_until("the agent's figures", lambda screen: "no agent" not in screen)
    assert not children()


def test_without_an_agent_a_hung_driver_blocks_no_key(setup: Setup) -> None:
    scenario = setup.gpus("gpu 0-1 memory_used=9GiB")
    terminal = Terminal(setup)
    terminal.run(top_command())
    terminal.wait_for(" 9.0/79.6")
    pid = terminal.job()
    tasks = Path(f"/proc/{pid}/task")
    [child] = "".join(path.read_text() for path in tasks.glob("*/children")).split()
    scenario.append("fault * * stuck")
    terminal.wait_until("no figures", lambda screen: screen.startswith("unknown") and "79.6" not in screen)
    terminal.press("a")
    terminal.wait_for("only to an agent")
    terminal.press("q")
    eventually("top and its child to end", lambda: has_ended(pid) and has_ended(int(child)))


def test_the_history_comes_from_the_agent(setup: Setup) -> None:
    scenario = setup.gpus("gpu 0 memory_used=70GiB")
    agent = setup.start()

    def wait_for_history(gibibytes: int) -> None:
        sample = f'"memory_used_bytes":{gibibytes * GIB}'
        eventually(sample, lambda: sample in request(agent.socket, "/v1/history").text)

    wait_for_history(70)
    scenario.append("gpu 0 memory_used=2GiB")
    wait_for_history(2)
    terminal = Terminal(setup)
    terminal.run(top_command())
    terminal.wait_for(" 2.0/79.6", "peak 70.0G")


def test_names_send_no_escapes_and_wide_ones_keep_the_columns(setup: Setup) -> None:
    names = {41: "\x1b]2;title\x07\x1b[2J", 42: "学习率训练", 43: "plain"}
    setup.gpus("gpu 0\nprocess 0 41-43 memory=1GiB")
    with kubelet(setup.folder, [Pod("ml", "train", [gpu_uuid(0)], names)]):
        setup.start()
        terminal = Terminal(setup)
        terminal.run(top_command())
        screen = terminal.wait_for("学习率训练", "ml/train 3.0G")
    starts = [line.split("1.0G")[0] for line in screen.splitlines() if re.match(r" +0 +4[123] ", line)]
    widths = {sum(1 + (unicodedata.east_asian_width(it) == "W") for it in start) for start in starts}
    assert (len(starts), len(widths)) == (3, 1), screen
    assert terminal.value("pane_title") != "title"


def test_no_color_and_dumb_terminals(setup: Setup) -> None:
    setup.gpus("gpu 0 memory_used=60GiB\nprocess 0 41-42 memory=30GiB")
    setup.start()
    terminal = Terminal(setup)
    for variable, bar, has_colour in [("NO_COLOR=", "▇▇▇▇▇▇▇▇··", True), ("NO_COLOR=1", "████▒▒▒▒··", False)]:
        terminal.run(f"{variable} {top_command()}")
        terminal.wait_for(bar)
        assert bool(COLOUR.search(terminal.screen(with_styles=True))) == has_colour
        terminal.press("q")
        terminal.wait_for("prompt>")
    for number, command in enumerate([f"TERM=dumb {top_command()}", top_command("--once")]):
        terminal.run(f"clear; {command}; echo done $(({number} + 1))")
        terminal.wait_for("60.0/79.6", f"done {number + 1}")
        assert "\x1b" not in terminal.screen(with_styles=True)
