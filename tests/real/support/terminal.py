"""A terminal with a shell in it: one pane of a tmux server of the test's own."""

import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path

from support.agent import Setup
from support.processes import TIMEOUT, eventually
from support.tools import clean_environment, vramscope

# Unlike bash, dash does not repair the terminal's modes after a command.
SHELL = "exec env PS1='prompt> ' dash -i"


def top_command(*flags: str) -> str:
    return shlex.join([str(vramscope()), "top", *flags])


class Terminal:
    def __init__(self, setup: Setup, columns: int = 80, rows: int = 24, command: str = SHELL) -> None:
        self._socket = setup.folder / "tmux.sock"
        self._tmux = ["tmux", "-u", "-f", "/dev/null", "-S", str(self._socket)]
        env = {**setup.env, "LANG": "C.UTF-8", "NO_COLOR": "", "SHELL": "/bin/sh"}
        server = setup.processes.start("tmux", [*self._tmux, "-D"], env)
        server.wait_until("tmux to listen", self._socket.exists)
        self.tmux("set", "-g", "status", "off")
        self.tmux("new-session", "-d", "-x", str(columns), "-y", str(rows), command)
        if command == SHELL:
            self.wait_for("prompt>")

    def tmux(self, *arguments: str) -> str:
        # With -N, a server that has gone is not started anew.
        command = [*self._tmux, "-N", *arguments]
        return subprocess.check_output(command, env=clean_environment(), text=True, timeout=TIMEOUT)

    def run(self, command: str) -> None:
        self.tmux("send-keys", "-l", command + "\n")

    def press(self, *keys: str) -> None:
        self.tmux("send-keys", *keys)

    def resize(self, columns: int, rows: int) -> None:
        self.tmux("resize-window", "-x", str(columns), "-y", str(rows))

    def screen(self, with_styles: bool = False) -> str:
        return self.tmux("capture-pane", "-p", *(["-e", "-N"] if with_styles else []))

    def wait_until(self, what: str, check: Callable[[str], object]) -> str:
        """The first screen for which `check` is true."""

        def attempt() -> str:
            screen = self.screen()
            assert check(screen), f"the screen is\n{screen}"
            return screen

        return eventually(what, attempt)

    def wait_for(self, *texts: str) -> str:
        return self.wait_until(repr(texts), lambda screen: all(text in screen for text in texts))

    def value(self, name: str) -> str:
        """One of tmux's format variables."""
        return self.tmux("display", "-p", f"#{{{name}}}").strip()

    def state(self) -> dict[str, str]:
        """What a program must leave as it found it."""
        modes = subprocess.check_output(["stty", "-g", "-F", self.value("pane_tty")], text=True)
        return {"modes": modes} | {it: self.value(it) for it in ("alternate_on", "cursor_flag", "wrap_flag")}

    def job(self) -> int:
        """The pid of the shell's one child."""
        shell = self.value("pane_pid")
        [child] = Path(f"/proc/{shell}/task/{shell}/children").read_text().split()
        return int(child)
