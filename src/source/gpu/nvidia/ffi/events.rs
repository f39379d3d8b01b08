//! Xid events. `nvml-wrapper` frees an event set when one GPU fails to register, which would stop
//! the events of every other GPU.

use std::sync::Mutex;

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::*;

use super::NvmlResult;
use crate::sync::Lock;

const XID: u64 = nvmlEventTypeXidCriticalError as u64;

/// One set for all GPUs. It lasts as long as the process.
pub struct XidSet {
    nvml: &'static Nvml,
    set: nvmlEventSet_t,
    /// The address of each registered handle, and its GPU's index.
    members: Mutex<Vec<(usize, u32)>>,
}

// SAFETY: the event functions are thread-safe, and the set is never freed.
unsafe impl Send for XidSet {}
// SAFETY: as above.
unsafe impl Sync for XidSet {}

impl XidSet {
    pub fn new(nvml: &'static Nvml) -> NvmlResult<Self> {
        let mut set = std::ptr::null_mut();
        call!(nvml, nvmlEventSetCreate(&mut set))?;
        let members = Mutex::default();
        Ok(Self { nvml, set, members })
    }

    pub fn has(&self, device: &Device, index: u32) -> bool {
        // SAFETY: the handle is only compared.
        let member = (unsafe { device.handle() }.addr(), index);
        self.members.locked().contains(&member)
    }

    pub fn watch(&self, device: &Device, index: u32) -> NvmlResult<()> {
        // SAFETY: the handle is only compared, and passed back to its library.
        let handle = unsafe { device.handle() };
        let member = (handle.addr(), index);
        // Add the GPU before registering it, because an event can arrive before the call returns.
        self.members.locked().push(member);
        call!(self.nvml, nvmlDeviceRegisterEvents(handle, XID, self.set))
            .inspect_err(|_| self.members.locked().retain(|&other| other != member))
    }

    /// The GPU's index and the Xid, if one comes within `timeout_ms`.
    pub fn wait(&self, timeout_ms: u32) -> NvmlResult<Option<(u32, u32)>> {
        let mut event = zeroed!(nvmlEventData_t);
        let Self { nvml, set, .. } = self;
        match call!(nvml, nvmlEventSetWait_v2(*set, &mut event, timeout_ms)) {
            Err(NvmlError::Timeout) => return Ok(None),
            answer => answer?,
        }
        let members = self.members.locked();
        let source = (members.iter()).find(|(handle, _)| *handle == event.device.addr());
        let index = source
            .filter(|_| event.eventType == XID)
            .map(|&(_, index)| index);
        Ok(index.zip(u32::try_from(event.eventData).ok()))
    }
}
