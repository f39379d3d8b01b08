//! GPM samples. `nvml-wrapper` allocates and frees one at every reading, which doubles the calls.

use nvml_wrapper::Device;
use nvml_wrapper::gpm::GpmSample;

use super::NvmlResult;

/// Samples the counters of the whole GPU, or of the GPU instance with this id.
pub fn take<'nvml>(
    device: &Device<'nvml>,
    instance: Option<u32>,
    reused: Option<GpmSample<'nvml>>,
) -> NvmlResult<GpmSample<'nvml>> {
    let nvml = device.nvml();
    match (reused, instance) {
        (None, None) => device.gpm_sample(),
        (None, Some(id)) => device.gpm_mig_sample(id),
        (Some(sample), None) => {
            call!(nvml, nvmlGpmSampleGet(device.handle(), sample.handle())).map(|()| sample)
        }
        (Some(sample), Some(id)) => call!(
            nvml,
            nvmlGpmMigSampleGet(device.handle(), id, sample.handle())
        )
        .map(|()| sample),
    }
}
