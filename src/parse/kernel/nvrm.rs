//! The NVIDIA driver's lines, which start with `NVRM:`.

use crate::model::fault::{KernelRecord, MmuFault, XidLine};
use crate::model::gpu::{GpuId, PciAddress};
use crate::model::text;
use crate::parse::lines::scan::{after, split_number, strip_any_prefix};

const XID_OFF_THE_BUS: u32 = 79;
const MAX_MESSAGE_BYTES: usize = 512;
const MAX_NAME_BYTES: usize = 64;
/// The message about a GPU that the driver cannot probe continues for up to this many lines.
const MAX_CONTINUATION_LINES: u8 = 2;

#[derive(Debug, Default)]
pub(super) struct NvrmParser {
    /// The GPU of a message that may continue, and the number of lines that may still follow.
    unfinished: Option<(PciAddress, u8)>,
}

impl NvrmParser {
    pub fn read(&mut self, text: &str) -> Option<KernelRecord> {
        let unfinished = self.unfinished.take();
        if let Some(rest) = text.strip_prefix("Xid (") {
            return xid(rest).map(KernelRecord::Xid);
        }
        if text.contains("[NV_ERR_NO_MEMORY]") {
            return Some(KernelRecord::DriverOutOfMemory);
        }
        let (pci, lines_left) = match named_gpu(text) {
            Some((pci, rest)) => match uuid(rest) {
                Some(uuid) => return Some(KernelRecord::GpuAt { pci, uuid }),
                None if text.starts_with("The ") => (pci, MAX_CONTINUATION_LINES),
                None => (pci, 0),
            },
            None => unfinished?,
        };
        if text.contains("fallen off the bus") {
            return Some(KernelRecord::OffTheBus(basic_xid(
                pci,
                XID_OFF_THE_BUS,
                text,
            )));
        }
        self.unfinished = lines_left.checked_sub(1).map(|left| (pci, left));
        None
    }
}

/// The PCI address at the start of a message, and the text after it.
fn named_gpu(text: &str) -> Option<(PciAddress, &str)> {
    let rest = strip_any_prefix(text, &["The NVIDIA GPU ", "GPU at ", "GPU "])?;
    leading_address(rest)
}

fn leading_address(text: &str) -> Option<(PciAddress, &str)> {
    let text = text.strip_prefix("PCI:").unwrap_or(text);
    let end = text.find(|c: char| !c.is_ascii_hexdigit() && !":.".contains(c));
    let address = text[..end.unwrap_or(text.len())].trim_end_matches([':', '.']);
    Some((PciAddress::parse(address)?, &text[address.len()..]))
}

fn uuid(after_address: &str) -> Option<GpuId> {
    let uuid = after_address.strip_prefix(": ")?;
    let digits = uuid.strip_prefix("GPU-")?;
    let is_uuid = digits.len() == 36 && digits.bytes().all(|b| b.is_ascii_hexdigit() || b == b'-');
    is_uuid.then(|| uuid.into())
}

/// Parses `PCI:0000:01:00 GPU-I:05): 94, pid=7194, name=python, TEXT`. Each number must be followed
/// by its comma, so that a truncated line cannot give a wrong number.
fn xid(text: &str) -> Option<XidLine> {
    let (device, rest) = text.split_once("):")?;
    let (pci, instances) = leading_address(device)?;
    let (xid, rest) = split_number(rest.trim_start())?;
    let rest = rest.strip_prefix(',')?.trim_start();
    let (pid, rest) = field(rest, "pid=");
    let (name, message) = field(rest, "name=");
    Some(XidLine {
        gpu_instance: after(instances, "GPU-I:").and_then(|id| Some(split_number(id)?.0)),
        pid: pid.and_then(|pid| pid.parse().ok()).filter(|&pid| pid != 0),
        thread: (name.filter(|name| !name.is_empty() && !name.contains("<unknown>")))
            .map(|name| text::one_line(name, MAX_NAME_BYTES)),
        fault: mmu_fault(message),
        recovery: recovery(message),
        nonfatal: message.contains(" Nonfatal "),
        ..basic_xid(pci, xid, message)
    })
}

fn basic_xid(pci: PciAddress, xid: u32, message: &str) -> XidLine {
    XidLine {
        pci,
        xid,
        gpu_instance: None,
        pid: None,
        thread: None,
        // `/dev/kmsg` escapes the line breaks inside a record.
        message: text::one_line(&message.replace("\\x0aNVRM:", ""), MAX_MESSAGE_BYTES),
        fault: None,
        recovery: None,
        nonfatal: false,
    }
}

/// The value of a leading `key=value,` if there is one, and the rest.
fn field<'a>(text: &'a str, key: &str) -> (Option<&'a str>, &'a str) {
    match text.strip_prefix(key).and_then(|rest| rest.split_once(',')) {
        Some((value, rest)) => (Some(value), rest.trim_start()),
        None => (None, text),
    }
}

/// `... faulted @ 0x7f60_d72f8000. Fault is of type FAULT_PDE ACCESS_TYPE_VIRT_READ`
fn mmu_fault(message: &str) -> Option<MmuFault> {
    let (address, rest) = after(message, "faulted @ 0x")?.split_once('.')?;
    // The two halves of the address are printed separately, and the lower one may lack padding.
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let address = match address.split_once('_') {
        Some((high, low)) => hex(high)?.checked_mul(1 << 32)?.checked_add(hex(low)?)?,
        None => hex(address)?,
    };
    let word = |start| {
        let found = rest.split(' ').find(|word| word.starts_with(start));
        found.map(|word| text::one_line(word, MAX_NAME_BYTES))
    };
    Some(MmuFault {
        address,
        kind: word("FAULT_"),
        access: word("ACCESS_TYPE_"),
    })
}

/// `GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)`
fn recovery(message: &str) -> Option<String> {
    let new = after(after(message, "recovery action changed")?, " to ")?;
    let (action, _) = after(new, "(")?.split_once(')')?;
    Some(text::one_line(action, MAX_NAME_BYTES))
}
