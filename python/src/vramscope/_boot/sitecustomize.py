"""Starts vramscope in each interpreter that has this folder on PYTHONPATH.

Every Python that a job starts reads this file, so it has to parse as Python 2.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
_oldest_supported = (3, 9)
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]

if sys.version_info >= _oldest_supported:
    sys.path.insert(0, os.path.dirname(os.path.dirname(_here)))
    try:
        __import__("vramscope").start()
    except Exception:
        pass
    finally:
        del sys.path[0]

# Import the job's own sitecustomize. If there is none, `site` ignores the ImportError. Keep a reference to
# this module, or Python 2 clears its globals.
_this_module = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
