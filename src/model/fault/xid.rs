//! Xids: the NVIDIA driver's error reports.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::xid_kinds::XidKind;
use crate::model::gpu::{GpuId, GpuIdentity, PciAddress};
use crate::model::workload::ProcessInfo;

/// An Xid's line in the kernel log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct XidLine {
    pub pci: PciAddress,
    pub xid: u32,
    pub gpu_instance: Option<u32>,
    pub pid: Option<u32>,
    /// The name of the process's thread, such as `pt_main_thread`.
    pub thread: Option<String>,
    pub message: String,
    /// The page fault of an Xid 31.
    pub fault: Option<MmuFault>,
    /// The recovery action that an Xid 154 asks for, in the driver's words.
    pub recovery: Option<String>,
    /// Xids 144 to 150 say whether the link survived.
    pub nonfatal: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct MmuFault {
    pub address: u64,
    /// Such as `FAULT_PDE`.
    pub kind: Option<String>,
    /// Such as `ACCESS_TYPE_VIRT_WRITE`.
    pub access: Option<String>,
}

/// What is known of the GPU that an Xid hit. The kernel log also names GPUs that NVML never saw.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct XidGpu {
    pub uuid: Option<GpuId>,
    pub pci: Option<PciAddress>,
    pub identity: Option<Arc<GpuIdentity>>,
}

impl XidGpu {
    pub fn of(identity: &Arc<GpuIdentity>) -> Self {
        let has_uuid = PciAddress::parse(identity.uuid.as_str()).is_none();
        Self {
            uuid: has_uuid.then(|| identity.uuid.clone()),
            pci: identity.pci,
            identity: Some(identity.clone()),
        }
    }

    /// The `hw.id`: the UUID, or the PCI address if the UUID is not known.
    pub fn id(&self) -> GpuId {
        let id = (self.identity.as_ref().map(|identity| identity.uuid.clone()))
            .or_else(|| self.uuid.clone())
            .or_else(|| self.pci.map(|pci| pci.to_string().into()));
        id.unwrap_or_default()
    }

    /// Compares UUIDs where both are known, because a replacement card has the old card's address.
    pub fn is_same(&self, other: &Self) -> bool {
        // An Xid line leaves out the function.
        let slot = |gpu: &Self| gpu.pci.map(|pci| (pci.domain, pci.bus, pci.device));
        match (&self.uuid, &other.uuid) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => slot(self).is_some() && slot(self) == slot(other),
        }
    }

    /// Copies the known fields of a newer description of the same GPU.
    pub fn update_from(&mut self, newer: &Self) {
        self.uuid = newer.uuid.clone().or(self.uuid.take());
        self.pci = newer.pci.or(self.pci);
        self.identity = newer.identity.clone().or(self.identity.take());
    }

    /// Adds the driver's current description, if the GPU is one of `gpus`.
    pub fn among<'a>(mut self, gpus: impl IntoIterator<Item = &'a Arc<GpuIdentity>>) -> Self {
        if let Some(known) = gpus
            .into_iter()
            .map(Self::of)
            .find(|gpu| gpu.is_same(&self))
        {
            self.update_from(&known);
        }
        self
    }
}

/// Repeats of one Xid on one GPU, close together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct XidBurst {
    pub gpu: XidGpu,
    pub xid: u32,
    pub count: u64,
    pub first: DateTime<Utc>,
    pub last: DateTime<Utc>,
    /// In the order in which they were named.
    pub processes: Vec<ProcessInfo>,
    /// If this Xid's lines name no process: the other Xid from which the process was inferred.
    pub process_inferred_from: Option<u32>,
    /// The most informative line. `None` if only NVML reported the Xid.
    pub line: Option<XidLine>,
    pub from_nvml: bool,
}

impl XidBurst {
    pub fn kind(&self) -> XidKind {
        XidKind::of(self.xid)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct XidCount {
    pub gpu: XidGpu,
    pub xid: u32,
    pub count: u64,
    pub last: DateTime<Utc>,
}
