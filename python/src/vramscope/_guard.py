"""Stops this package's errors from reaching the job."""

from __future__ import annotations

import os

_MAX_MESSAGES = 50
_printed: set[str] = set()


def warn(message: str) -> None:
    """Prints each message once. It writes to descriptor 2, since the job may have replaced `sys.stderr`."""
    if message not in _printed and len(_printed) < _MAX_MESSAGES:
        _printed.add(message)
        try:
            os.write(2, f"vramscope: {message}\n".encode(errors="replace"))
        except OSError:
            pass


def debug(message: str) -> None:
    if os.environ.get("VRAMSCOPE_JOB_DEBUG", "").lower() not in ("", "0", "false"):
        warn(message)


class Guard:
    """Suppresses errors, except `KeyboardInterrupt` and `SystemExit`, which are meant for the job."""

    def __init__(self, task: str) -> None:
        self._task = task

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        try:
            debug(f"cannot {self._task}: {error!r}")
        except Exception:
            pass
        return True
