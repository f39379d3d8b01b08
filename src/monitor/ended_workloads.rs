//! Removes a workload's pushed records when the workload ends, which is before they would expire.

use std::sync::Arc;
use std::time::Instant;
use std::{io, thread};

use super::shared::Monitor;
use crate::source::SourceConfig;
use crate::source::workload::{self, Endings};
use crate::sync::Lock;

pub(super) fn start(monitor: Arc<Monitor>, config: &SourceConfig) -> io::Result<()> {
    let mut endings = Endings::new(config, monitor.sources.processes.clone());
    let interval = workload::interval(config);
    let watch = move || {
        monitor.check_endings.repeat(interval, || {
            let with_records = monitor.state.pushed.locked().workloads(Instant::now());
            let has_records = !with_records.is_empty();
            let ended = endings.among(with_records);
            monitor.state.pushed.locked().forget(&ended);
            has_records
        })
    };
    let thread = thread::Builder::new().name("ended-workloads".into());
    thread.spawn(watch).map(drop)
}
