//! GPM profiling, of a GPU and of its GPU instances.

use std::time::{Duration, Instant};
use std::{mem, thread};

use nvml_wrapper::Device;
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};

use super::calls::{Calls, ReadingName};
use super::plausible::MIB_PER_SECOND;
use crate::model::gpu::{MigIdentity, MigInstance, Profile, Traffic};
use crate::source::gpu::nvidia::ffi::NvmlResult;
use crate::source::gpu::scale::{PERCENT, Scale};

/// The driver requires two samples to be more than 100 ms apart.
const MIN_SAMPLE_SPACING: Duration = Duration::from_millis(110);

const METRICS: [GpmMetricId; 13] = [
    GpmMetricId::GraphicsUtil,
    GpmMetricId::SmUtil,
    GpmMetricId::SmOccupancy,
    GpmMetricId::AnyTensorUtil,
    GpmMetricId::Fp64Util,
    GpmMetricId::Fp32Util,
    GpmMetricId::Fp16Util,
    GpmMetricId::IntegerUtil,
    GpmMetricId::DramBwUtil,
    GpmMetricId::PcieTxPerSec,
    GpmMetricId::PcieRxPerSec,
    GpmMetricId::NvlinkTotalTxPerSec,
    GpmMetricId::NvlinkTotalRxPerSec,
];

pub(super) fn is_supported(device: &Device, calls: &mut Calls) -> bool {
    let support = || match device.gpm_support()? {
        true => Ok(()),
        false => Err(NvmlError::NotSupported),
    };
    calls.query("profiling (GPM)", support).is_some()
}

#[derive(Default)]
pub(super) struct Profiler {
    targets: Vec<GpmTarget>,
}

struct GpmTarget {
    /// `None` is the whole GPU.
    instance: Option<MigIdentity>,
    latest: GpmSample<'static>,
    sampled_at: Instant,
}

impl Profiler {
    /// Returns the whole GPU's profile, and fills in those of its instances.
    pub fn read(
        &mut self,
        device: &Device<'static>,
        calls: &mut Calls,
        instances: &mut [MigInstance],
    ) -> Option<Profile> {
        if self.targets.is_empty() && !is_supported(device, calls) {
            return None;
        }
        self.update_targets(device, calls, instances);
        // This sleeps only if a target was just added.
        let newest = self.targets.iter().map(|target| target.sampled_at).max()?;
        thread::sleep(MIN_SAMPLE_SPACING.saturating_sub(newest.elapsed()));

        let mut whole = None;
        self.targets.retain_mut(|target| {
            let profile = target.sample(device, calls);
            match target.gpu_instance() {
                None => whole.clone_from(&profile),
                Some(id) => (instances.iter_mut())
                    .filter(|instance| instance.identity.gpu_instance == id)
                    .for_each(|instance| instance.profile.clone_from(&profile)),
            }
            profile.is_some()
        });
        whole
    }

    /// Keeps one target for the whole GPU, and one for each GPU instance that exists now.
    fn update_targets(
        &mut self,
        device: &Device<'static>,
        calls: &mut Calls,
        instances: &[MigInstance],
    ) {
        let current = instances.iter().map(|mig| Some(&mig.identity));
        let current: Vec<_> = current.chain([None]).collect();
        (self.targets).retain(|target| current.contains(&target.instance.as_ref()));
        for instance in current {
            let id = instance.map(|identity| identity.gpu_instance);
            if self.targets.iter().any(|it| it.gpu_instance() == id) {
                continue;
            }
            self.targets.extend(calls.query(reading_name(id), || {
                Ok(GpmTarget {
                    instance: instance.cloned(),
                    latest: take_sample(device, id)?,
                    sampled_at: Instant::now(),
                })
            }));
        }
    }
}

/// Samples the counters of the whole GPU, or of the GPU instance with this id.
fn take_sample<'nvml>(device: &Device<'nvml>, id: Option<u32>) -> NvmlResult<GpmSample<'nvml>> {
    id.map_or_else(|| device.gpm_sample(), |id| device.gpm_mig_sample(id))
}

fn reading_name(gpu_instance: Option<u32>) -> ReadingName {
    gpu_instance.map_or("GPM samples", |_| "GPM samples of MIG instances")
}

impl GpmTarget {
    fn gpu_instance(&self) -> Option<u32> {
        self.instance.as_ref().map(|identity| identity.gpu_instance)
    }

    fn sample(&mut self, device: &Device<'static>, calls: &mut Calls) -> Option<Profile> {
        let id = self.gpu_instance();
        let metrics = calls.query_always(reading_name(id), || {
            let earlier = mem::replace(&mut self.latest, take_sample(device, id)?);
            gpm_metrics_get(device.nvml(), &earlier, &self.latest, &METRICS)
        })?;
        self.sampled_at = Instant::now();

        // The results come in the order of `METRICS`.
        let mut metrics = metrics.into_iter();
        let mut next = |scale: &Scale| {
            let metric = metrics.next()?.ok().filter(|it| !it.value.is_nan())?;
            calls.check(reading_name(id), scale.convert(metric.value))
        };
        Some(Profile {
            graphics: next(&PERCENT),
            sm: next(&PERCENT),
            sm_occupancy: next(&PERCENT),
            tensor: next(&PERCENT),
            fp64: next(&PERCENT),
            fp32: next(&PERCENT),
            fp16: next(&PERCENT),
            integer: next(&PERCENT),
            dram: next(&PERCENT),
            pcie: Traffic {
                transmit: next(&MIB_PER_SECOND),
                receive: next(&MIB_PER_SECOND),
            },
            nvlink: Traffic {
                transmit: next(&MIB_PER_SECOND),
                receive: next(&MIB_PER_SECOND),
            },
        })
    }
}
