"""Headless Chromium, driven through the DevTools protocol over a pair of pipes."""

import base64
import json
import os
import select
from contextlib import AbstractContextManager
from typing import Any

from support.processes import TIMEOUT, Processes, eventually

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
    "--user-data-dir=chromium",
    # Chromium refuses to start its sandbox as root.
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class Browser(AbstractContextManager["Browser"]):
    """One tab. `events` has what it has told of its network and its log since the last `open`."""

    def __init__(self, processes: Processes) -> None:
        pipes = [processes.folder / name for name in ("to-chromium", "from-chromium")]
        for pipe in pipes:
            os.mkfifo(pipe)
        self._to, self._from = (os.open(pipe, os.O_RDWR) for pipe in pipes)
        self._unread, self._last_id, self._session = b"", 0, {}
        self.events: list[dict[str, Any]] = []
        launch = 'exec chromium "$@" 3<to-chromium 4>from-chromium'
        self.process = processes.start(
            "chromium", ["sh", "-c", launch, "sh", *FLAGS], {"HOME": processes.folder}
        )
        tab = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = {
            "sessionId": self.call("Target.attachToTarget", targetId=tab, flatten=True)["sessionId"]
        }
        for domain in ("Network", "Log"):
            self.call(f"{domain}.enable")

    def __exit__(self, *_: object) -> None:
        os.close(self._to)
        os.close(self._from)

    def call(self, method: str, **params: object) -> Any:
        self._last_id += 1
        command = {"id": self._last_id, "method": method, "params": params, **self._session}
        os.write(self._to, json.dumps(command).encode() + b"\0")
        while (message := self._read()).get("id") != self._last_id:
            self.events.append(message)
        assert "error" not in message, f"{method}: {message}"
        return message["result"]

    def _read(self) -> dict[str, Any]:
        while b"\0" not in self._unread:
            if not select.select([self._from], [], [], TIMEOUT)[0]:
                raise RuntimeError(f"Chromium does not answer:\n{self.process.stderr()}")
            self._unread += os.read(self._from, 1 << 20)
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)

    def open(self, url: str, scheme: str = "light", width: int = 1280) -> None:
        self.call("Page.navigate", url="about:blank")
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.call(
            "Emulation.setDeviceMetricsOverride", width=width, height=600, deviceScaleFactor=1, mobile=False
        )
        self.events.clear()
        self.call("Page.navigate", url=url)
        assert self.evaluate("location.href") == url

    def evaluate(self, expression: str) -> Any:
        """The value on a page that has loaded. It waits out a refresh."""
        guarded = f"document.readyState == 'complete' && [{expression}]"

        def attempt() -> Any:
            answer = self.call("Runtime.evaluate", expression=guarded, returnByValue=True)
            assert "exceptionDetails" not in answer, answer
            return answer["result"]["value"]

        return eventually(expression, attempt)[0]

    def screenshot(self) -> bytes:
        """The whole page, as a PNG."""
        width, height = self.evaluate("[innerWidth, document.documentElement.scrollHeight]")
        clip = {"x": 0, "y": 0, "width": width, "height": height, "scale": 1}
        shot = eventually(
            "a screenshot", lambda: self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        )
        return base64.b64decode(shot["data"])
