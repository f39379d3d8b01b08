//! Labels that many families share.

use super::metric::Label;

pub(crate) const HW_ID: Label = "hw.id";
pub(crate) const HW_MODEL: Label = "hw.model";
pub(crate) const HW_VENDOR: Label = "hw.vendor";
pub(crate) const DEVICE: Label = "device";
pub(crate) const SOURCE: Label = "source";
pub(crate) const REASON: Label = "reason";

pub(super) const GPU: &[Label] = &[HW_ID, DEVICE, HW_MODEL, HW_VENDOR];
pub(super) const WORKLOAD: &[Label] = &[
    "k8s.namespace.name",
    "k8s.pod.name",
    "k8s.container.name",
    "container.id",
    "slurm.job.id",
];
/// Whom a Slurm job is charged to.
pub(super) const SLURM_ACCOUNT: &[Label] = &["slurm.job.user", "slurm.job.account"];
/// A record's source and device, and the peer that pushed it.
pub(super) const PRODUCER: &[Label] = &[SOURCE, DEVICE, HW_ID, "user.id", "client.address"];

pub(crate) const HW_TYPE: Label = "hw.type";
pub(crate) const TASK: Label = "hw.gpu.task";
/// The part of the GPU that a profiling figure is about.
pub(crate) const ENGINE: Label = "engine";
pub(crate) const ERROR_TYPE: Label = "error.type";

pub(crate) const MIG_ID: Label = "mig.id";
pub(crate) const MIG_PROFILE: Label = "mig.profile";
pub(crate) const MIG_GPU_INSTANCE: Label = "mig.gpu_instance";
pub(crate) const MIG_COMPUTE_INSTANCE: Label = "mig.compute_instance";

/// The labels that a MIG instance's series have in addition to their GPU's.
pub(super) const MIG: &[Label] = &[MIG_ID, MIG_PROFILE, MIG_GPU_INSTANCE, MIG_COMPUTE_INSTANCE];
