//! Makes the calls of one job. No lock is held meanwhile, because any call may block.

use std::sync::Arc;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::connection::AgentSocket;
use super::xids::XidListener;
use crate::model::gpu::{GpuIdentity, ReadingKind};
use crate::source::gpu::nvidia::ffi::hardware::NewerFunctions;
use crate::source::gpu::nvidia::protocol::{DriverError, MissingReason};
use crate::source::gpu::nvidia::read::calls::{Calls, MissingReadings};
use crate::source::gpu::nvidia::read::identity;
use crate::source::gpu::nvidia::read::open_gpu::OpenGpu;
use crate::source::gpu::nvidia::read::ping::{Ping, ping};
use crate::source::gpu::nvidia::read::tasks::Task;
use crate::source::gpu::nvidia::schedule::FollowUp;

/// What the threads share and never change.
pub(super) struct Driver {
    pub nvml: &'static Nvml,
    pub newer: NewerFunctions,
    pub agent: &'static AgentSocket,
    pub xids: Result<&'static XidListener, DriverError>,
    pub gpu_count: u32,
    pub tasks: Vec<Task>,
}

/// A job with all that it needs.
pub(super) enum Order {
    CountGpus,
    Open {
        index: u32,
        /// Dropping it calls the driver.
        former: Option<Arc<OpenGpu>>,
    },
    Ping(Arc<OpenGpu>, Vec<Ping>),
    Read {
        gpu: Arc<OpenGpu>,
        index: u32,
        task: &'static Task,
        missing: MissingReadings,
        missing_before_overlap: Option<MissingReadings>,
        /// The GPU's identity has not been read whole since the GPU was opened.
        needs_identity: bool,
    },
}

#[derive(Default)]
pub(super) struct JobResult {
    /// The driver or its GPUs have changed, which only a new process can see.
    pub is_outdated: bool,
    pub failure: Option<DriverError>,
    pub opened: Option<Arc<OpenGpu>>,
    /// With whether a part of it could not be read.
    pub identity: Option<(GpuIdentity, bool)>,
    pub missing: MissingReadings,
    pub implausible: u64,
    pub is_futile: bool,
    pub follow_up: Option<FollowUp>,
}

impl Driver {
    /// `observer` is told when each call returns, and whether it gave a value or "not supported".
    pub fn run(&'static self, order: Order, observer: &dyn Fn(bool)) -> JobResult {
        let mut result = JobResult::default();
        let mut calls = Calls::new(MissingReadings::new(), observer);
        let outcome = match order {
            Order::CountGpus => {
                result.is_outdated = self.nvml.device_count().ok() != Some(self.gpu_count);
                Ok(())
            }
            Order::Open { index, former } => {
                drop(former);
                let device = calls.observe(|| self.nvml.device_by_index(index));
                device.map(|it| result.opened = Some(Arc::new(OpenGpu::new(it, &self.newer))))
            }
            Order::Ping(gpu, pings) => ping(&gpu.device, &calls, &pings),
            Order::Read {
                gpu,
                index,
                task,
                missing,
                missing_before_overlap,
                needs_identity,
            } => {
                (calls.missing, calls.missing_before_overlap) = (missing, missing_before_overlap);
                let mut outcome = Ok(());
                match task.kind {
                    ReadingKind::XidEvents => self.watch_xids(&gpu, index, task, &mut calls),
                    ReadingKind::Identity if needs_identity => {
                        let identity = identity::read(&gpu.device, &calls, index);
                        outcome = identity.map(|it| result.identity = Some(it));
                    }
                    _ => (task.read)(&gpu, &mut calls),
                }
                match calls.is_lost {
                    true => Err(NvmlError::GpuLost),
                    false => outcome,
                }
            }
        };
        JobResult {
            failure: outcome.err().map(DriverError::from),
            implausible: calls.implausible,
            is_futile: calls.is_futile(),
            follow_up: calls.follow_up,
            missing: calls.missing,
            ..result
        }
    }

    fn watch_xids(&self, gpu: &OpenGpu, index: u32, task: &Task, calls: &mut Calls) {
        let is_watched = match &self.xids {
            // Asking again makes no call, and so must not count as an answer of the GPU.
            Ok(xids) if xids.has(&gpu.device, index) => xids.is_working(),
            Ok(xids) => {
                let joined = calls.query(task.name, || xids.watch(&gpu.device, index));
                joined.is_some() && xids.is_working()
            }
            Err(error) => {
                (calls.missing).insert(task.name, MissingReason::Failed(error.clone()));
                false
            }
        };
        gpu.values().xids_watched = is_watched;
    }
}
