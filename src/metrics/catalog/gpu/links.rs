//! PCIe and NVLink.

use crate::metrics::catalog::labels::{ERROR_TYPE, GPU};
use crate::metrics::catalog::metric::Label;

pub(crate) const DIRECTION: Label = "network.io.direction";
pub(crate) const LINK: Label = "link";

metrics! { "GPU links";
    PCIE_GENERATION = Gauge("vramscope.gpu.pcie.generation", None, [GPU], "The PCIe generation in use. An idle GPU lowers it.");
    PCIE_MAX_GENERATION = Gauge("vramscope.gpu.pcie.max_generation", None, [GPU], "The highest PCIe generation of the GPU in its slot.");
    PCIE_LANES = Gauge("vramscope.gpu.pcie.lanes", None, [GPU], "PCIe lanes in use.");
    PCIE_MAX_LANES = Gauge("vramscope.gpu.pcie.max_lanes", None, [GPU], "The most PCIe lanes of the GPU in its slot.");
    PCIE_REPLAYS = Counter("vramscope.gpu.pcie.replays", None, [GPU], "PCIe packets that had to be sent again.");
    PCIE_IO = Counter("hw.gpu.io", Bytes, [GPU, &[DIRECTION]], "PCIe traffic. Absent once the driver's counter has been seen to wrap.");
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
}
