//! MIG instances, in families of their own so that no sum counts them with their GPU.

use crate::metrics::catalog::labels::{ENGINE, GPU, MIG};

metrics! { "MIG instances";
    ENABLED = Gauge("vramscope.gpu.mig.enabled", None, [GPU], "Whether the GPU is in MIG mode. Absent where it has none.");
    INFO = Gauge("vramscope.mig.info", None, [GPU, MIG], "Always 1, for each MIG instance.");
    PROCESSES = UpDown("vramscope.mig.processes", None, [GPU, MIG], "Processes in the instance.");
    MEMORY_USAGE = UpDown("vramscope.mig.memory.usage", Bytes, [GPU, MIG],
        "Memory in use. A GPU instance that several compute instances share has one series, without their ids.");
    MEMORY_LIMIT = UpDown("vramscope.mig.memory.limit", Bytes, [GPU, MIG], "The GPU instance's memory in all.");
    MEMORY_FREE = UpDown("vramscope.mig.memory.free", Bytes, [GPU, MIG], "The GPU instance's memory that can still be allocated.");
    MEMORY_RESERVED = UpDown("vramscope.mig.memory.reserved", Bytes, [GPU, MIG], "The GPU instance's memory that the driver keeps.");
    ACTIVITY = Gauge("vramscope.mig.activity", Ratio, [GPU, MIG, &[ENGINE]], "How busy each part of the GPU instance was (GPM).");
    SM_OCCUPANCY = Gauge("vramscope.mig.sm.occupancy", Ratio, [GPU, MIG],
        "The GPU instance's resident warps as a share of the most that fit (GPM).");
}
