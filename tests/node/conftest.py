"""One guest serves all tests. Each module starts and stops what it needs there."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from guest import Guest, gather_files
from images import write_images
from kubelet import start_kubelet
from support import Processes


@pytest.fixture(scope="session")
def processes() -> Iterator[Processes]:
    # Not pytest's own folder, whose path can be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="vramscope-") as folder, Processes(Path(folder)) as started:
        yield started


@pytest.fixture(scope="session")
def guest(processes: Processes) -> Guest:
    files = processes.folder / "files"
    gather_files(files)
    write_images(files / "opt/test/images", files / "opt/test/vramscope")
    return Guest(processes, files)


@pytest.fixture(scope="session")
def kubelet(guest: Guest) -> None:
    start_kubelet(guest)


@pytest.fixture(autouse=True)
def logs(guest: Guest) -> Iterator[None]:
    """pytest shows them for a test that failed."""
    yield
    print(guest.attempt("journalctl -n 60 | cut -c -400; tail -n 15 /var/log/pods/*/*/*.log")[1])
