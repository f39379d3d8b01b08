//! One GPU's thread. It makes every call to that GPU, so at most one call is in flight.

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use nvml_wrapper::{Device, Nvml};

use super::connection::AgentSocket;
use super::xids::XidListener;
use crate::model::gpu::{GpuIdentity, PciAddress};
use crate::source::gpu::cadence::Cadence;
use crate::source::gpu::nvidia::pci::Power;
use crate::source::gpu::nvidia::protocol::{
    ChildMessage, DriverError, Expiring, MissingReason, NvmlSample, RoundResult,
};
use crate::source::gpu::nvidia::read::calls::Calls;
use crate::source::gpu::nvidia::read::links::LinkReader;
use crate::source::gpu::nvidia::read::usage::{self, UsageReader};
use crate::source::gpu::nvidia::read::{details, identity, readings};
use crate::source::sample_lifetime;

/// A GPU that fails is tried again this soon, however long the interval.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// Every call restarts the driver's suspend timer, so an idle GPU is not called for this long.
const IDLE_PAUSE: Duration = Duration::from_secs(30);

/// What the workers share.
pub(super) struct WorkerContext {
    pub nvml: &'static Nvml,
    pub agent: &'static AgentSocket,
    pub sysfs: PathBuf,
    pub interval: Duration,
    /// Every GPU's rounds are timed from here, so that their messages wake the agent only once.
    pub started: Instant,
    pub xids: Result<&'static XidListener, DriverError>,
}

pub(super) struct GpuWorker {
    context: &'static WorkerContext,
    index: u32,
    power: Option<Power>,
    identity: Option<GpuIdentity>,
    calls: Calls,
    /// Dropped when the GPU fails, so that everything is read again when it recovers.
    open: Option<OpenGpu>,
    idle_until: Option<Instant>,
}

struct OpenGpu {
    device: Device<'static>,
    identity_incomplete: bool,
    mig_mode: Option<bool>,
    can_sleep: bool,
    usage: UsageReader,
    links: LinkReader,
    usage_due: Cadence,
    details_due: Cadence,
    /// When to retry the calls that were unsupported or forbidden.
    retry_due: Cadence,
}

impl GpuWorker {
    pub fn new(context: &'static WorkerContext, index: u32, address: Option<PciAddress>) -> Self {
        Self {
            context,
            index,
            power: Power::of(&context.sysfs, address),
            identity: None,
            calls: Calls::default(),
            open: None,
            idle_until: None,
        }
    }

    pub fn run(mut self) {
        let context = self.context;
        loop {
            let began = Instant::now();
            let result = self.round(began);
            let period = match result {
                RoundResult::Failed(_) => context.interval.min(RETRY_INTERVAL),
                _ => context.interval,
            };
            context.agent.send(&ChildMessage::Round(self.index, result));
            let into_period = (began - context.started).as_nanos() % period.as_nanos().max(1);
            let pause = period - Duration::from_nanos_u128(into_period);
            thread::sleep(pause.saturating_sub(began.elapsed()));
        }
    }

    fn round(&mut self, began: Instant) -> RoundResult {
        if self.power.as_ref().is_some_and(Power::is_asleep) {
            self.idle_until = None;
            if let Some(open) = &mut self.open {
                // On waking, read everything, and do not average over the time asleep.
                open.usage = UsageReader::default();
                open.usage_due.make_due();
                open.details_due.make_due();
            }
            return RoundResult::Asleep;
        }
        if self.idle_until.is_some_and(|until| began < until) {
            return RoundResult::SkippedIdle;
        }
        match self.sample() {
            Ok(sample) => RoundResult::Sampled(Box::new(sample)),
            Err(error) => RoundResult::Failed(error),
        }
    }

    fn sample(&mut self) -> Result<NvmlSample, DriverError> {
        let mut open = self.open.take().map_or_else(|| self.open(), Ok)?;
        let began = Instant::now();
        if open.retry_due.start_if_due(began) {
            if open.identity_incomplete {
                open.identity_incomplete = self.identify(&open.device)?;
            }
            self.calls.retry_all();
            open.usage_due.make_due();
            open.details_due.make_due();
        }
        let calls = &mut self.calls;
        calls.begin_round();
        let usage_due = open.usage_due.start_if_due(began);
        if usage_due {
            open.update_mig_mode(calls);
        }
        let readings = readings::read(&open.device, calls);
        calls.check_round()?;
        let xids = self.context.xids.as_ref();
        let xids_watched = xids.is_ok_and(|xids| {
            calls.query("Xid events", || xids.watch(&open.device, self.index)) == Some(true)
        });
        let usage = usage_due.then(|| open.usage.read(&open.device, calls, open.mig_mode));
        let details = open.details_due.start_if_due(began).then(|| {
            open.can_sleep = self.power.as_ref().is_some_and(Power::can_sleep);
            details::read(&open.device, calls, &mut open.links)
        });
        calls.check_round()?;

        let is_idle = open.can_sleep && readings.utilization.general == Some(0.0);
        self.idle_until = is_idle.then(|| began + IDLE_PAUSE);
        let pause = if is_idle { IDLE_PAUSE } else { Duration::ZERO };
        let lifetime = sample_lifetime(self.context.interval + pause);
        let valid_for = |period: Duration| (lifetime + period).saturating_sub(began.elapsed());
        let mut missing_readings = calls.missing_if_changed();
        if let (Some(missing), Err(error)) = (&mut missing_readings, xids) {
            missing.push(("Xid events".into(), MissingReason::Failed(error.clone())));
        }
        let sample = NvmlSample {
            readings: Expiring::new(readings, valid_for(Duration::ZERO)),
            usage: usage.map(|it| Expiring::new(it, valid_for(open.usage_due.period()))),
            details: details.map(|it| Expiring::new(it, valid_for(open.details_due.period()))),
            xids_watched,
            implausible: std::mem::take(&mut calls.implausible),
            missing_readings,
        };
        self.open = Some(open);
        Ok(sample)
    }

    fn open(&mut self) -> Result<OpenGpu, DriverError> {
        let device = self.context.nvml.device_by_index(self.index)?;
        let interval = self.context.interval;
        Ok(OpenGpu {
            identity_incomplete: self.identify(&device)?,
            device,
            mig_mode: None,
            can_sleep: false,
            usage: UsageReader::default(),
            links: LinkReader::default(),
            usage_due: Cadence::every(2, interval),
            details_due: Cadence::every(10, interval),
            retry_due: Cadence::every(60, interval),
        })
    }

    /// Sends the GPU's identity to the agent. True if part of it could not be read this time.
    fn identify(&mut self, device: &Device) -> Result<bool, DriverError> {
        let agent = self.context.agent;
        let (identity, incomplete) = identity::read(device, self.index)?;
        match &self.identity {
            // A GPU has gone, and the later ones have new indices.
            Some(old) if old.uuid != identity.uuid => agent.send_and_exit(&ChildMessage::Outdated),
            // A temporary failure must not change the labels of all the GPU's series.
            Some(old) if incomplete || *old == identity => {}
            _ => {
                self.power = Power::of(&self.context.sysfs, identity.pci);
                agent.send(&ChildMessage::Identified(identity.clone()));
                self.identity = Some(identity);
            }
        }
        Ok(incomplete)
    }
}

impl OpenGpu {
    /// A change of MIG mode changes which calls the GPU supports.
    fn update_mig_mode(&mut self, calls: &mut Calls) {
        let mode = usage::mig_mode(&self.device, calls);
        if mode.is_some() && self.mig_mode.is_some() && mode != self.mig_mode {
            calls.retry_all();
            self.details_due.make_due();
        }
        self.mig_mode = mode;
    }
}
