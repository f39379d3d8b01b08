//! Reported failed allocations: adds the GPU's processes, finds the verdict, and submits the events.

use std::mem;
use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};

use super::shared::Monitor;
use crate::diagnose::oom::failing_process::GpuSample;
use crate::diagnose::oom::{analyse, recent};
use crate::events::oom::{AnalysedOom, event};
use crate::model::oom::OomRecord;
use crate::model::pushed::Origin;
use crate::parse::oom::read_record;
use crate::state::oom_counts::AcceptedOoms;
use crate::state::oom_limits::Grant;
use crate::sync::Lock;

const MAX_RECORD_AGE: TimeDelta = TimeDelta::seconds(10);

impl Monitor {
    pub(super) async fn add_ooms(
        &self,
        origin: &Origin,
        records: Vec<OomRecord>,
    ) -> Vec<AnalysedOom> {
        let gpu = (origin.gpu.as_ref()).and_then(|id| GpuSample::of(&self.sources.gpus(), id));
        let time = Utc::now();
        let history = gpu.as_ref().and_then(|gpu| {
            let (history, now) = (self.state.history.locked(), (Instant::now(), time));
            (history.read(|id| *id == gpu.id, (recent::WINDOW, Duration::ZERO), now)).pop()
        });
        let mut ooms: Vec<_> = records
            .into_iter()
            .map(|record| analyse_record(record, origin, gpu.as_ref()))
            .collect();
        if let Some(history) = &history {
            for oom in &mut ooms {
                let failed = oom.record.timestamp.map_or(time, |stated| stated.min(time));
                // The neighbours' sizes are those of now, which says little about an old failure.
                if let Some(sampled) = &oom.sampled
                    && time - failed <= MAX_RECORD_AGE
                {
                    oom.finding.add_history(sampled, history, failed);
                }
            }
        }

        let grant = self
            .oom_limits
            .locked()
            .grant(origin, ooms.len(), Instant::now());
        // The last records get the events, because the job may have died of the last one.
        let (suppressed, granted) = ooms.split_at(ooms.len() - grant.events);
        let mut unreported =
            grant.unreported + suppressed.iter().map(|oom| 1 + unsent(oom)).sum::<u64>();
        let events: Vec<_> = granted
            .iter()
            .map(|oom| event(oom, origin, mem::take(&mut unreported) + unsent(oom), time))
            .collect();

        let accepted = AcceptedOoms {
            verdicts: ooms.iter().map(|oom| oom.finding.verdict()).collect(),
            suppressed_by_producer: ooms.iter().map(unsent).sum(),
            suppressed_by_agent: suppressed.len() as u64,
            time,
        };
        self.state
            .ooms
            .locked()
            .add(&origin.owner, accepted, Instant::now());

        // Events that were dropped do not count toward the limit.
        let is_kept = self.events.submit_or_drop(&origin.owner, events).await;
        let unused = Grant {
            events: if is_kept { 0 } else { grant.events },
            unreported,
        };
        self.oom_limits.locked().refund(origin, unused);
        ooms
    }
}

/// How many failures before this one the producer did not send.
fn unsent(oom: &AnalysedOom) -> u64 {
    oom.record.suppressed.unwrap_or_default()
}

fn analyse_record(record: OomRecord, origin: &Origin, gpu: Option<&GpuSample>) -> AnalysedOom {
    let (mut failure, map) = read_record(&record);
    if let Some(memory) = gpu.and_then(|gpu| gpu.memory) {
        failure.device_total.get_or_insert(memory.total);
        failure.device_free.get_or_insert(memory.free);
    }
    let sampled = gpu.map(|gpu| gpu.classify(origin, record.pid));
    let finding = analyse(&failure, map.as_ref(), sampled.as_ref());
    AnalysedOom {
        record,
        map,
        sampled,
        finding,
    }
}
