//! What one GPU's samples add up to, and what the next sample is compared with.

use std::time::Duration;

use crate::model::gpu::Gpu;

/// Several times what any GPU draws.
const MAX_WATTS: f64 = 10_000.0;

#[derive(Default)]
pub(super) struct GpuMeter {
    pub busy_seconds: f64,
    /// The driver has been seen to give this GPU's utilisation by process.
    pub has_process_utilization: bool,
    pub are_processes_known: bool,
    /// The driver's energy counter, and whether it had moved since the round before.
    energy: Option<(f64, bool)>,
}

impl GpuMeter {
    /// Returns the joules that the GPU has used in `elapsed`.
    pub fn record(&mut self, gpu: &Gpu, elapsed: Option<Duration>) -> Option<f64> {
        let seconds = elapsed.unwrap_or_default().as_secs_f64();
        self.busy_seconds += gpu.utilization().unwrap_or_default() * seconds;
        self.are_processes_known = gpu.are_processes_known();
        let mut processes = gpu.processes().iter();
        self.has_process_utilization |= processes.any(|it| it.usage.utilization.general.is_some());

        let readings = gpu.readings.as_deref();
        let counted = self.count_energy(readings.and_then(|it| it.energy));
        let plausible = 0.0..=MAX_WATTS * (seconds + 1.0);
        let counted = counted.filter(|joules| elapsed.is_some() && plausible.contains(joules));
        counted.or_else(|| Some(readings?.power? * seconds))
    }

    /// A slow driver's counter is read rarely. Its step then covers more than one round, and
    /// perhaps other workloads, so it counts only if both of its ends are new readings.
    fn count_energy(&mut self, now: Option<f64>) -> Option<f64> {
        let before = self.energy.take();
        let now = now?;
        let has_moved = before.is_some_and(|(before, _)| now != before);
        self.energy = Some((now, has_moved));
        let (before, had_moved) = before?;
        (has_moved && had_moved).then_some(now - before)
    }
}
