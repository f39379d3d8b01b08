"""`python -m vramscope script.py`: runs a program, and watches it and its Python child processes."""

import os
import sys

USAGE = "usage: python -m vramscope [PYTHON_OPTION...] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT...]"


def interpreter_options() -> list[str]:
    """The interpreter's options before `-m vramscope`. Python 3.9 does not record them."""
    command: list[str] = getattr(sys, "orig_argv", [])
    before = command[1 : len(command) - len(sys.argv)]
    return before[:-1] if before[-1:] == ["-m"] else []


def main() -> int:
    arguments = sys.argv[1:]
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return 0
    if not arguments:
        print(USAGE, file=sys.stderr)
        return 2
    if sys.flags.ignore_environment or sys.flags.no_site:
        print("vramscope: cannot load under -I, -E or -S. Call vramscope.start().", file=sys.stderr)
        return 2
    boot = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_boot")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [boot, os.environ.get("PYTHONPATH")]))
    # A new interpreter gives the program its usual `__main__`, `sys.path` and tracebacks.
    os.execv(sys.executable, [sys.executable, *interpreter_options(), *arguments])


if __name__ == "__main__":
    sys.exit(main())
