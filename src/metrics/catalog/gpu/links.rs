//! PCIe, NVLink and its fabric, and the links to a superchip's CPU.

use crate::metrics::catalog::labels::{ERROR_TYPE, GPU, REASON};
use crate::metrics::catalog::metric::Label;

pub(crate) const DIRECTION: Label = "network.io.direction";
pub(crate) const LINK: Label = "link";
pub(crate) const OUTCOME: Label = "outcome";
pub(crate) const FABRIC_STATE: Label = "state";
pub(crate) const CLUSTER_UUID: Label = "cluster_uuid";
pub(crate) const CLIQUE_ID: Label = "clique_id";

metrics! { "GPU links";
    PCIE_GENERATION = Gauge("vramscope.gpu.pcie.generation", None, [GPU], "The PCIe generation in use. An idle GPU lowers it.");
    PCIE_MAX_GENERATION = Gauge("vramscope.gpu.pcie.max_generation", None, [GPU], "The highest PCIe generation of the GPU in its slot.");
    PCIE_LANES = Gauge("vramscope.gpu.pcie.lanes", None, [GPU], "PCIe lanes in use.");
    PCIE_MAX_LANES = Gauge("vramscope.gpu.pcie.max_lanes", None, [GPU], "The most PCIe lanes of the GPU in its slot.");
    PCIE_REPLAYS = Counter("vramscope.gpu.pcie.replays", None, [GPU], "PCIe packets that had to be sent again.");
    PCIE_ERRORS = Counter("vramscope.gpu.pcie.errors", None, [GPU, &[ERROR_TYPE]], "PCIe errors: correctable, non_fatal or fatal.");
    PCIE_IO = Counter("hw.gpu.io", Bytes, [GPU, &[DIRECTION]], "PCIe traffic since the agent opened the GPU (GPM).");
    PCIE_THROUGHPUT = Gauge("vramscope.gpu.pcie.throughput", BytesPerSecond, [GPU, &[DIRECTION]], "Average PCIe traffic (GPM).");
    PCIE_SAMPLED_THROUGHPUT = Gauge("vramscope.gpu.pcie.sampled_throughput", BytesPerSecond, [GPU, &[DIRECTION]],
        "PCIe traffic during one 20 ms sample, on GPUs without GPM.");
    NVLINK_UP = Gauge("vramscope.gpu.nvlink.up", None, [GPU, &[LINK]], "Whether each NVLink is active.");
    NVLINK_ERRORS = Counter("vramscope.gpu.nvlink.errors", None, [GPU, &[ERROR_TYPE]],
        "Errors on all NVLinks: crc_flit, crc_data, replay, recovery or receive.");
    NVLINK_IO = Counter("vramscope.gpu.nvlink.io", Bytes, [GPU, &[DIRECTION]], "Data carried by all NVLinks.");
    NVLINK_DATA_RATE = Gauge("vramscope.gpu.nvlink.data_rate", BytesPerSecond, [GPU, &[DIRECTION]],
        "How fast the NVLink data counter grew between its last two readings.");
    NVLINK_THROUGHPUT = Gauge("vramscope.gpu.nvlink.throughput", BytesPerSecond, [GPU, &[DIRECTION]],
        "Average traffic on all NVLinks (GPM).");
    NVLINK_RECOVERIES = Counter("vramscope.gpu.nvlink.recoveries", None, [GPU, &[LINK, OUTCOME]],
        "Times that a link was retrained, and came back (succeeded) or stayed down (failed). From NVLink 5 on.");
    NVLINK_ERROR_RATE = Gauge("vramscope.gpu.nvlink.bit_error", Ratio, [GPU, &[LINK, ERROR_TYPE]],
        "A link's effective or symbol bit error rate. From NVLink 5 on.");
    FABRIC_REGISTERED = Gauge("vramscope.gpu.fabric.registered", None, [GPU, &[FABRIC_STATE]],
        "1 once the GPU has joined its NVLink fabric (registered). 0 with not_started, in_progress, failed or other.");
    FABRIC_INFO = Gauge("vramscope.gpu.fabric.info", None, [GPU, &[CLUSTER_UUID, CLIQUE_ID]],
        "Always 1, for a registered GPU. GPUs with the same cluster and clique reach each other over NVLink.");
    FABRIC_HEALTHY = Gauge("vramscope.gpu.fabric.healthy", None, [GPU, &[FABRIC_STATE]],
        "1 while the driver calls the GPU's fabric healthy. 0 with unhealthy or limited_capacity.");
    FABRIC_CONDITION = Gauge("vramscope.gpu.fabric.condition", None, [GPU, &[REASON]],
        "1 while the condition holds: degraded_bandwidth, route_recovery, route_unhealthy, access_timeout_recovery, incorrect_configuration or no_partition.");
    C2C_UP = Gauge("vramscope.gpu.c2c.up", None, [GPU, &[LINK]], "Whether each chip-to-chip link to the module's CPU is active.");
}
