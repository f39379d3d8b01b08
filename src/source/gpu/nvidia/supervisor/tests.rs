//! The deadlines in `docs/gpus.md`, on a simulated clock. The figures here are the documented ones.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use super::*;
use crate::model::fault::Observation;
use crate::model::gpu::{Gpu, GpuIdentity, Readings, Vendor};
use crate::source::gpu::nvidia::protocol::{Expiring, NvmlSample};
use crate::source::interface::SourceContext;
use crate::source::workload::Processes;
use crate::source::{SourceConfig, sample_lifetime};

const STEP: Duration = Duration::from_millis(50);

/// A supervisor with simulated children, on a node with GPUs 0 and 1.
struct Simulation {
    supervisor: Supervisor,
    observations: Receiver<Observation>,
    now: Instant,
    interval: Duration,
    /// A call to this GPU never returns, even if the GPU recovers.
    hung: Option<u32>,
    /// The GPUs whose threads in the main child are not stuck.
    answering: Vec<u32>,
    next_round: Instant,
    main_starts: usize,
    probe_starts: Vec<Instant>,
}

impl Simulation {
    /// Returns just after the first sample of both GPUs.
    fn start(interval_seconds: u64) -> Self {
        let config = SourceConfig {
            interval: Duration::from_secs(interval_seconds),
            ..SourceConfig::default()
        };
        let (sender, observations) = mpsc::sync_channel(64);
        let now = Instant::now();
        let context = SourceContext {
            processes: Arc::new(Processes::new(&config)),
            config,
            observations: sender,
            gpu_sources: Vec::new(),
        };
        let mut simulation = Self {
            supervisor: Supervisor::new(GpuRegistry::new(&context), now),
            observations,
            now,
            interval: context.config.interval,
            hung: None,
            answering: Vec::new(),
            next_round: now,
            main_starts: 0,
            probe_starts: Vec::new(),
        };
        simulation.run_for(0.1);
        simulation
    }

    /// Like the runner, this calls `tick` only after a message or at the supervisor's deadline.
    fn run_for(&mut self, seconds: f64) {
        let end = self.now + Duration::from_secs_f64(seconds);
        while self.now < end {
            self.now += STEP;
            if self.now >= self.next_round {
                self.next_round = self.now + self.interval;
                self.answering.retain(|&gpu| Some(gpu) != self.hung);
                for gpu in self.answering.clone() {
                    self.send(self.sample(gpu));
                }
            }
            if (self.supervisor.next_deadline()).is_some_and(|deadline| self.now >= deadline) {
                self.supervisor.tick(self.now);
            }
            while let Some(action) = self.supervisor.actions.pop_front() {
                self.perform(action);
            }
            self.supervisor.take_report(self.now);
        }
    }

    fn perform(&mut self, action: ChildAction) {
        match action {
            ChildAction::StartMain(_) => {
                self.main_starts += 1;
                self.answering = vec![0, 1];
                self.next_round = self.now;
                self.send(ChildMessage::Opened(vec![None; 2]));
                for index in [0, 1] {
                    let identity = GpuIdentity::new(Vendor::Nvidia, format!("GPU-{index}"), index);
                    self.send(ChildMessage::Identified(identity));
                }
            }
            ChildAction::StartProbe(gpus) => {
                self.probe_starts.push(self.now);
                if let Some(&gpu) = gpus.iter().find(|&&gpu| Some(gpu) != self.hung) {
                    self.supervisor.probe_sent(self.sample(gpu), self.now);
                }
            }
            ChildAction::KillMain => self.answering.clear(),
            ChildAction::KillProbe => {}
        }
    }

    fn send(&mut self, message: ChildMessage) {
        self.supervisor.main_sent(message, self.now);
        self.supervisor.tick(self.now);
    }

    fn sample(&self, gpu: u32) -> ChildMessage {
        let sample = NvmlSample {
            readings: Expiring::new(Readings::default(), sample_lifetime(self.interval)),
            ..NvmlSample::default()
        };
        ChildMessage::Round(gpu, RoundResult::Sampled(Box::new(sample)))
    }

    /// The GPU as a scrape would find it.
    fn gpu(&self, index: usize) -> Gpu {
        self.supervisor.registry.latest()[index].current(self.now, NO_ANSWER)
    }

    fn have_readings(&self) -> [bool; 2] {
        [0, 1].map(|index| self.gpu(index).readings.is_some())
    }

    /// The state changes that were reported since the last call.
    fn reported(&self) -> Vec<(u32, &'static str)> {
        let changes = self.observations.try_iter().map(|change| match change {
            Observation::GpuState {
                gpu, down_because, ..
            } => (gpu.index, down_because.map_or("up", |_| "down")),
            _ => panic!("not a state change"),
        });
        changes.collect()
    }
}

#[test]
fn a_hung_gpu_is_down_within_5_s_and_the_other_stays_up() {
    let mut node = Simulation::start(1);
    node.hung = Some(1);
    node.run_for(3.9);
    assert_eq!(node.have_readings(), [true, true]);
    assert_eq!(node.reported(), []);
    node.run_for(1.0);
    assert_eq!(node.gpu(1).state, GpuState::Down(NO_ANSWER.into()));
    assert_eq!(node.have_readings(), [true, false]);
    assert_eq!(node.reported(), [(1, "down")]);
}

#[test]
fn with_a_long_interval_a_hang_shows_3_s_after_the_next_sample_was_due() {
    let mut node = Simulation::start(60);
    node.hung = Some(0);
    node.run_for(62.9);
    assert_eq!(node.have_readings(), [true, true]);
    node.run_for(0.2);
    assert_eq!(node.have_readings(), [false, true]);
    assert_eq!(node.reported(), [(0, "down")]);
}

#[test]
fn a_down_gpu_is_probed_every_5_s_and_is_back_within_10_s_of_recovering() {
    let mut node = Simulation::start(1);
    node.hung = Some(1);
    node.run_for(60.0);
    assert!(node.probe_starts.len() > 10);
    for pair in node.probe_starts.windows(2) {
        assert_eq!(pair[1] - pair[0], Duration::from_secs(5));
    }
    assert_eq!(node.main_starts, 1);
    node.hung = None;
    node.run_for(10.0);
    assert_eq!(node.have_readings(), [true, true]);
    assert_eq!(node.reported(), [(1, "down"), (1, "up")]);
}

#[test]
fn a_release_lasts_two_minutes_from_the_latest_signal_and_reports_no_gpu_down() {
    let mut node = Simulation::start(1);
    for seconds in [60.0, 119.9] {
        node.supervisor.release(node.now);
        node.run_for(seconds);
        assert_eq!(node.gpu(0).state, GpuState::Released);
        assert_eq!(node.main_starts, 1);
    }
    node.run_for(0.2);
    assert_eq!(node.have_readings(), [true, true]);
    assert_eq!(node.reported(), []);
}
