//! What each Xid means and what to do about it. The actions follow NVIDIA's catalogue for Ampere
//! and newer; the classes and severities are this project's judgement.

use crate::model::event::Severity;

/// Where the cause usually lies.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum XidClass {
    Application,
    /// The GPU, its firmware or its links.
    Hardware,
    /// A consequence of another Xid.
    Notice,
    /// The application or the hardware can cause the Xid, or the code is not listed.
    Unknown,
}

impl XidClass {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct XidKind {
    pub class: XidClass,
    /// An error where the GPU needs an operator, a warning where it can go on.
    pub severity: Severity,
    pub meaning: &'static str,
    pub action: &'static str,
}

impl XidKind {
    #[rustfmt::skip]
    pub fn of(xid: u32) -> Self {
        use Severity::{Error, Warn};
        use XidClass::{Application, Hardware, Notice, Unknown};
        const RESTART: &str = "restart the application";
        const DEBUG: &str = "restart the application; if it recurs, run it under compute-sanitizer";
        const RESET: &str = "drain and reset the GPU";
        const WATCH: &str = "none now; tell the vendor if it recurs";
        const NVLINK: &str = "drain the node, reset its GPUs and NVSwitches, and have the link checked if it recurs";

        let (class, severity, meaning, action) = match xid {
            8 => (Unknown, Warn, "the GPU stopped working through its commands", RESTART),
            13 => (Application, Warn, "a kernel raised an exception, such as for an address out of range", DEBUG),
            31 => (Application, Warn, "GPU page fault: an access to memory that is not mapped or not allowed", DEBUG),
            32 => (Unknown, Warn, "the command stream was corrupt", RESTART),
            43 => (Application, Warn, "the application's channel was stopped after a fault", "none for the GPU; look at the application's error"),
            45 => (Notice, Warn, "work was cleaned up after an earlier error or a killed process", "act on the Xid beside it; if there is none and it recurs, restart the fabric manager"),
            46 => (Hardware, Error, "the GPU timed out", RESET),
            48 => (Hardware, Error, "double-bit ECC error in GPU memory", "restart the application; drain and reset the GPU if Xid 63 or 64 follows"),
            54 => (Hardware, Error, "auxiliary power is not connected", "check the GPU's power cables"),
            62 => (Hardware, Error, "a microcontroller in the GPU halted", RESET),
            63 => (Hardware, Warn, "a faulty memory row or page was marked for replacement", "none now; the next GPU reset replaces it"),
            64 => (Hardware, Error, "a faulty memory row or page could not be replaced", "drain and reset the GPU, and tell the vendor"),
            68 => (Unknown, Warn, "the video decoder raised an exception", RESTART),
            69 => (Application, Warn, "the graphics engine refused a command", RESTART),
            74 => (Hardware, Error, "NVLink error", NVLINK),
            79 => (Hardware, Error, "the GPU has fallen off the bus", "drain and restart the machine; check power, cooling and seating if it recurs"),
            92 => (Hardware, Warn, "single-bit ECC errors at a high rate", WATCH),
            94 => (Hardware, Error, "uncorrectable memory error, contained to one application", RESTART),
            95 => (Hardware, Error, "uncorrectable memory error that was not contained", RESET),
            109 => (Unknown, Error, "a context switch timed out", RESET),
            110 => (Hardware, Error, "the GPU raised a security fault", RESET),
            119 => (Hardware, Error, "the GPU's firmware processor (GSP) did not answer in time", RESET),
            120 => (Hardware, Error, "the GPU's firmware processor (GSP) failed", RESET),
            121 => (Hardware, Warn, "error on the chip-to-chip link", WATCH),
            136 => (Hardware, Error, "a link failed to train", RESET),
            137 => (Unknown, Warn, "an access over NVLink lacked the privilege", "none for the GPU; check the application's peer accesses"),
            140 => (Hardware, Error, "ECC error that the driver could not recover from", RESET),
            143 => (Hardware, Error, "the GPU failed to initialise", RESET),
            144..=150 => (Hardware, Error, "NVLink 5 error", NVLINK),
            154 => (Notice, Error, "the driver changed the recovery that it asks for", "do what the kernel log's line names"),
            158 => (Hardware, Error, "the GPU timed out for good", RESET),
            171 => (Hardware, Error, "the double-bit ECC error of Xid 48 was in DRAM", "act on Xid 48"),
            172 => (Hardware, Error, "the double-bit ECC error of Xid 48 was in SRAM", "act on Xid 48"),
            _ => (Unknown, Warn, "an error that vramscope has no entry for", "look the code up in NVIDIA's Xid catalogue"),
        };
        Self { class, severity, meaning, action }
    }
}
