"""What the stand-in's own tests share: a session of NVIDIA's bindings on a scenario."""

from contextlib import ExitStack, contextmanager

import pynvml as nv
import pytest
from support import Scenario
from support.nvml import bindings_on


@pytest.fixture
def start(standin, tmp_path):
    """Gives a function from a scenario's text to the scenario and the handle of its first GPU."""
    with ExitStack() as stack:

        def start(text, library=standin):
            scenario = Scenario(tmp_path / "scenario", text)
            stack.enter_context(bindings_on(library, scenario))
            nv.nvmlInit()
            return scenario, nv.nvmlDeviceGetHandleByIndex(0)

        yield start


@contextmanager
def fails_with(code):
    with pytest.raises(nv.NVMLError) as caught:
        yield
    assert caught.value.value == code


def fields(gpu, *wanted):
    """For each id or (id, scope): its number, or the name of its error."""
    errors = {code: name[11:] for name, code in vars(nv).items() if name.startswith("NVML_ERROR_")}
    members = {nv.NVML_VALUE_TYPE_UNSIGNED_INT: "uiVal", nv.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG: "ullVal"}
    return [
        errors[field.nvmlReturn] if field.nvmlReturn else getattr(field.value, members[field.valueType])
        for field in nv.nvmlDeviceGetFieldValues(gpu, wanted)
    ]
