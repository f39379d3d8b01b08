//! Who holds a GPU, and what GPU workloads use of the host.

use super::host::{RESOURCE, SCOPE};
use super::labels::{GPU, MIG, WORKLOAD};

metrics! { "Workloads";
    ALLOCATION = Gauge("vramscope.gpu.allocation.info", None, [GPU, MIG, WORKLOAD],
        "1 for each GPU or MIG instance and each container that the kubelet has given it to.");
    MEMORY_USAGE = UpDown("vramscope.workload.memory.usage", Bytes, [WORKLOAD],
        "Host memory charged to a GPU workload's cgroup, file cache included.");
    MEMORY_WORKING_SET = UpDown("vramscope.workload.memory.working_set", Bytes, [WORKLOAD],
        "A GPU workload's host memory less its inactive file cache. Compare this with the limit.");
    MEMORY_LIMIT = UpDown("vramscope.workload.memory.limit", Bytes, [WORKLOAD],
        "The host memory limit of a GPU workload's own cgroup. Absent where it has none.");
    STALL_TIME = Counter("vramscope.workload.stall", Seconds, [WORKLOAD, &[RESOURCE, SCOPE]],
        "Time in which some of a GPU workload's tasks, or all (full), waited for cpu, memory or io (PSI).");
    STALL_RATIO = Gauge("vramscope.workload.stall.recent", Ratio, [WORKLOAD, &[RESOURCE, SCOPE]],
        "The kernel's ten-second average of the share of time that a GPU workload stalled (PSI).");
    OOM_KILLS = Counter("vramscope.workload.oom_kills", None, [WORKLOAD],
        "OOM kills in a GPU workload, over all restarts of its container. Kept for an hour after the last kill. The kernel counts some processes of a group kill twice.");
    LAST_OOM_KILL = Gauge("vramscope.workload.last_oom_kill_timestamp", Seconds, [WORKLOAD],
        "When the kernel last killed a process of a GPU workload for lack of host memory. Alert on this: increase() misses a series that starts above 0.");
}
