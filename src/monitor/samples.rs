//! Adds each sample to the history.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use chrono::Utc;

use super::shared::Monitor;
use crate::model::history::GpuHistory;
use crate::state::history::SHORTEST_STEP;
use crate::sync::Lock;

pub(super) fn start(monitor: Arc<Monitor>, interval: Duration) -> io::Result<()> {
    let history_every = SHORTEST_STEP.div_duration_f64(interval).ceil() as u64;
    let run = move || {
        let mut due = Instant::now();
        for round in 0u64.. {
            let (node, now) = (monitor.sources.node(), Instant::now());
            if round % history_every == 0 {
                monitor.state.history.locked().record(&node.gpus, now);
            }
            due = Some(due + interval)
                .filter(|&due| due > now)
                .unwrap_or(now + interval);
            thread::sleep(due.saturating_duration_since(Instant::now()));
        }
    };
    let thread = thread::Builder::new().name("samples".into());
    thread.spawn(run).map(drop)
}

impl Monitor {
    /// Each GPU's last `span`, with the samples of each `step` merged into one.
    pub fn history(&self, span: Duration, step: Duration) -> Vec<GpuHistory> {
        let now = (Instant::now(), Utc::now());
        (self.state.history.locked()).read(|_| true, (span, step), now)
    }
}
