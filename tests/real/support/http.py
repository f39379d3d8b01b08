"""HTTP requests to a loopback port or a Unix socket."""

import json
import socket
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage
from pathlib import Path
from typing import Any

from support.processes import TIMEOUT


@dataclass
class Response:
    status: int
    headers: HTTPMessage
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        return json.loads(self.body)


def request(
    server: int | Path, target: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    """A GET, or with a body a POST. `server` is a port or a socket's path."""
    with closing(HTTPConnection("127.0.0.1", server if isinstance(server, int) else None, TIMEOUT)) as http:
        if isinstance(server, Path):
            http.sock = socket.socket(socket.AF_UNIX)
            http.sock.settimeout(TIMEOUT)
            http.sock.connect(str(server))
        http.request("GET" if body is None else "POST", target, body, headers or {})
        response = http.getresponse()
        return Response(response.status, response.headers, response.read())
