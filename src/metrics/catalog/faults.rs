//! Xids and other counts from the kernel log.

use super::labels::GPU;
use super::metric::Label;

pub(crate) const XID: Label = "xid";
pub(crate) const CLASS: Label = "class";

metrics! { "Xids";
    XID_ERRORS = Counter("vramscope.gpu.xid_errors", None, [GPU, &[XID]],
        "Xids since the agent started, from NVML and the kernel log, repeats included. A series starts with its first Xid.");
    XID_CLASS_ERRORS = Counter("vramscope.gpu.xid_class_errors", None, [GPU, &[CLASS]],
        "The same Xids by class: application, hardware, notice or unknown. It is 0 while a GPU is watched and has had none, so increase() sees the first.");
    XID_LAST_SEEN = Gauge("vramscope.gpu.xid_last_seen", Seconds, [GPU, &[XID, CLASS]],
        "When each Xid was last seen, since the Unix epoch.");
    DRIVER_OOMS = Counter("vramscope.gpu.driver_out_of_memory", None, [],
        "Kernel log lines in which the NVIDIA driver says that it could not allocate memory.");
    LOG_OVERRUNS = Counter("vramscope.kernel_log.overruns", None, [],
        "Times that the kernel overwrote log records before the agent had read them.");
}
