"""How values and labels are shown, and where they lead."""

from collections.abc import Sequence
from dataclasses import dataclass

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model

NOT_REPORTED = "not reported"
# For a list that is empty when all is well.
NONE_REPORTED = "none reported"

# For legends. A label that a series lacks is left empty.
A_NODE = "{{cluster}} {{instance}}"
A_GPU = A_NODE + " GPU {{device}}"
A_WORKLOAD = A_NODE + " {{k8s_pod_name}}{{slurm_job_id}}{{container_id}}"

HEADINGS = {
    "cluster": "Cluster",
    "instance": "Node",
    "device": "GPU",
    "hw_model": "Model",
    "mig_gpu_instance": "MIG instance",
    "mig_profile": "Profile",
    "k8s_namespace_name": "Namespace",
    "k8s_pod_name": "Pod",
    "k8s_container_name": "Container",
    "slurm_job_id": "Slurm job",
    "slurm_job_user": "Slurm user",
    "slurm_job_account": "Slurm account",
    "team_name": "Team",
    "container_id": "Container id",
    "process_executable_name": "Process",
    "process_pid": "PID",
    "user_id": "User",
    "client_address": "Client",
    "hw_driver_version": "Driver",
    "problem": "Problem",
    "action": "Action",
    "summary": "What is wrong",
    "holders": "Held by",
    "reason": "Reason",
    "source": "Source",
    "verdict": "Verdict",
    "version": "Version",
    "xid": "Xid",
    "class": "Class",
    "tool": "Tool",
    "kind": "Kind",
}


@dataclass(frozen=True)
class Look:
    unit: str
    # From each value up, a colour. What is unknown has none, so that it never looks healthy.
    steps: Sequence[tuple[float, str]] = ()
    # Words for the values 0, 1 and so on.
    words: Sequence[str] = ()
    decimals: int | None = None

    def thresholds(self) -> dashboard.ThresholdsConfig:
        steps = [model.Threshold(value, colour) for value, colour in self.steps]
        base = model.Threshold(None, "text")
        return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps([base, *steps])

    def mappings(self) -> list[model.ValueMapping]:
        words = {str(value): model.ValueMappingResult(text=word) for value, word in enumerate(self.words)}
        return [model.ValueMap(words)] if words else []

    def column(self, heading: str) -> list[model.DynamicConfigValue]:
        return properties(
            {
                "displayName": heading,
                "unit": self.unit,
                "decimals": self.decimals,
                "noValue": NOT_REPORTED,
                "mappings": self.mappings(),
                "thresholds": self.steps and self.thresholds().build(),
                "custom.cellOptions": self.steps and common.TableColorTextCellOptions(),
            }
        )


COUNT = Look("short", decimals=0)
FAULTS = Look("short", [(0, "green"), (1, "red")], decimals=0)
WARNINGS = Look("short", [(0, "green"), (1, "orange")], decimals=0)
BYTES = Look("bytes")
SHARE = Look("percentunit", decimals=0)
FULLNESS = Look("percentunit", [(0, "green"), (0.85, "orange"), (0.95, "red")], decimals=0)
SECONDS = Look("s")
# For GPUs, of which a workload can hold a part, and for their hours.
AMOUNT = Look("locale", decimals=1)
# For milliseconds since the epoch.
AGO = Look("dateTimeFromNow")
PRESSURE = Look("none", [(0, "green"), (2, "orange"), (3, "red")], ["low", "medium", "high", "critical"])


def properties(values: dict[str, object]) -> list[model.DynamicConfigValue]:
    unset: list[object] = [None, (), []]
    return [model.DynamicConfigValue(name, value) for name, value in values.items() if value not in unset]


def link(title: str, url: str) -> dashboard.DashboardLink:
    builder = dashboard.DashboardLink(title).type(model.DashboardLinkType.LINK).url(url)
    # The SDK's default would hide it in a menu.
    builder.build().placement = None  # type: ignore[assignment]
    return builder


def keeping(variables: Sequence[str]) -> list[str]:
    """The parts of an address that pass the variables' values on."""
    return [f"${{{name}:queryparam}}" for name in variables]


def label_column(label: str, row: Sequence[str], shared: Sequence[str]) -> list[model.DynamicConfigValue]:
    """A node or a GPU leads to its dashboard, and so does a workload, on all of its nodes.

    The variables in `shared` keep their values.
    """
    # A pool's device is in its producer's own numbering.
    if label == "device" and "source" in row:
        return properties({"displayName": "Device"})
    targets = {
        "instance": ("node", {"instance": "instance"}),
        "device": ("node", {"instance": "instance", "gpu": "device"}),
        "k8s_pod_name": ("workload", {"namespace": "k8s_namespace_name", "pod": "k8s_pod_name"}),
        "slurm_job_id": ("workload", {"slurm_job": "slurm_job_id"}),
    }
    links = []
    if label in targets:
        board, variables = targets[label]
        kept = ["${__url_time_range}", *keeping(shared)]
        chosen = [f"var-{name}=${{__data.fields.{field}}}" for name, field in variables.items()]
        links.append(link("Open its dashboard", f"/d/vramscope-{board}?{'&'.join(kept + chosen)}"))
    return properties({"displayName": HEADINGS[label], "links": [each.build() for each in links]})
