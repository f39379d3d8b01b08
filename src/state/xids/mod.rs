//! Merges the reports of each Xid into counts and bursts.

use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use crate::model::fault::{XidBurst, XidClass, XidCount, XidGpu, XidKind, XidLine};
use crate::model::workload::ProcessInfo;

const BURST_QUIET: Duration = Duration::from_secs(2);
const BURST_LONGEST: Duration = Duration::from_secs(30);
/// How much later than another source a source may report the same Xid.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(5);
/// There is one entry for each GPU and Xid code. Beyond this number, the one that has been quiet for longest is evicted.
const MAX_ENTRIES: usize = 1024;
const MAX_PROCESSES: usize = 16;

/// Each source may miss Xids that another reports, and reports have no id by which to match them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum XidSource {
    Nvml,
    LogLine,
    /// "GPU has fallen off the bus". The driver repeats it for one fault, so it counts at most once.
    OffTheBusLine,
}

#[derive(Debug, Clone)]
pub(crate) struct XidReport {
    pub source: XidSource,
    pub gpu: XidGpu,
    pub xid: u32,
    pub time: DateTime<Utc>,
    pub line: Option<XidLine>,
    pub process: Option<ProcessInfo>,
}

#[derive(Debug, Default)]
pub(crate) struct XidDeduplicator {
    entries: Vec<XidEntry>,
}

#[derive(Debug)]
struct XidEntry {
    total: XidCount,
    /// How often each source has reported the Xid since the last pause. The highest number is counted.
    reports_by_source: [u64; 3],
    counted_at: Instant,
    open: Option<OpenBurst>,
}

#[derive(Debug)]
struct OpenBurst {
    burst: XidBurst,
    opened_at: Instant,
    closes_at: Instant,
    /// The processes that other Xids named meanwhile. Keep two at most: the pid is inferred only if
    /// there is exactly one.
    pid_candidates: Vec<(u32, ProcessInfo)>,
}

impl XidDeduplicator {
    /// Returns the bursts that are over by `now`, or were evicted.
    pub fn record(&mut self, report: XidReport, now: Instant) -> Vec<XidBurst> {
        let mut closed = self.close_due(now);
        self.update_gpu(&report.gpu);
        let matches_report = |entry: &XidEntry| {
            entry.total.xid == report.xid && entry.total.gpu.is_same(&report.gpu)
        };
        // Search from the end, so that a PCI address matches the newest card at that address.
        let index = self
            .entries
            .iter()
            .rposition(matches_report)
            .unwrap_or_else(|| {
                closed.extend(self.evict_if_full());
                self.entries.push(XidEntry::new(&report, now));
                self.entries.len() - 1
            });
        self.entries[index].record(report, now);
        self.infer_processes(index);
        closed
    }

    /// Adds newly known details of a GPU to its earlier Xids.
    pub fn update_gpu(&mut self, gpu: &XidGpu) {
        for entry in self
            .entries
            .iter_mut()
            .filter(|entry| entry.total.gpu.is_same(gpu))
        {
            entry.total.gpu.update_from(gpu);
            if let Some(open) = &mut entry.open {
                open.burst.gpu.update_from(gpu);
            }
        }
    }

    pub fn next_close(&self) -> Option<Instant> {
        self.open().map(|open| open.closes_at).min()
    }

    pub fn close_due(&mut self, now: Instant) -> Vec<XidBurst> {
        self.close(|open| open.closes_at <= now)
    }

    pub fn close_all(&mut self) -> Vec<XidBurst> {
        self.close(|_| true)
    }

    /// The open bursts, as they would be if they closed now.
    pub fn open_bursts(&self) -> impl Iterator<Item = XidBurst> {
        self.open().map(OpenBurst::so_far)
    }

    pub fn counts(&self) -> Vec<XidCount> {
        self.entries
            .iter()
            .map(|entry| entry.total.clone())
            .collect()
    }

    fn open(&self) -> impl Iterator<Item = &OpenBurst> {
        self.entries.iter().filter_map(|entry| entry.open.as_ref())
    }

    fn close(&mut self, is_over: impl Fn(&OpenBurst) -> bool) -> Vec<XidBurst> {
        let over = self
            .entries
            .iter_mut()
            .filter_map(|entry| entry.open.take_if(|open| is_over(open)));
        let mut bursts: Vec<_> = over.map(|open| open.so_far()).collect();
        bursts.sort_by_key(|burst| burst.first);
        bursts
    }

    fn evict_if_full(&mut self) -> Option<XidBurst> {
        if self.entries.len() < MAX_ENTRIES {
            return None;
        }
        let stalest =
            (0..self.entries.len()).min_by_key(|&index| self.entries[index].counted_at)?;
        Some(self.entries.remove(stalest).open?.so_far())
    }

    /// An application's fault is often hundreds of Xid 13 lines without a pid, and then one Xid 43
    /// with it. Pids are inferred only among application Xids, because other Xids name whichever
    /// process was calling the driver.
    fn infer_processes(&mut self, index: usize) {
        for other in 0..self.entries.len() {
            if let Ok([one, other]) = self.entries.get_disjoint_mut([index, other])
                && let (Some(one), Some(other)) = (&mut one.open, &mut other.open)
                && may_be_one_fault(&one.burst, &other.burst)
            {
                one.add_pid_candidates(&other.burst);
                other.add_pid_candidates(&one.burst);
            }
        }
    }
}

fn may_be_one_fault(one: &XidBurst, other: &XidBurst) -> bool {
    let instance = |burst: &XidBurst| burst.line.as_ref().and_then(|line| line.gpu_instance);
    [one.xid, other.xid].map(|xid| XidKind::of(xid).class) == [XidClass::Application; 2]
        && one.gpu.is_same(&other.gpu)
        && instance(one) == instance(other)
}

impl XidEntry {
    fn new(report: &XidReport, now: Instant) -> Self {
        Self {
            total: XidCount {
                gpu: report.gpu.clone(),
                xid: report.xid,
                count: 0,
                last: report.time,
            },
            reports_by_source: [0; 3],
            counted_at: now,
            open: None,
        }
    }

    fn record(&mut self, report: XidReport, now: Instant) {
        if self.is_new(report.source, now) {
            self.total.count += 1;
            self.total.last = report.time;
            let open = self
                .open
                .get_or_insert_with(|| OpenBurst::new(&self.total, now));
            open.burst.count += 1;
            open.burst.last = report.time;
            open.closes_at = (now + BURST_QUIET).min(open.opened_at + BURST_LONGEST);
        }
        // Do not count a repeated Xid, but keep any details it adds.
        if let Some(open) = &mut self.open {
            open.add_details(report);
        }
    }

    fn is_new(&mut self, source: XidSource, now: Instant) -> bool {
        if now.duration_since(self.counted_at) > DUPLICATE_WINDOW {
            self.reports_by_source = [0; 3];
        }
        let known = self.reports_by_source.into_iter().max();
        let own = &mut self.reports_by_source[source as usize];
        *own = if source == XidSource::OffTheBusLine {
            1
        } else {
            *own + 1
        };
        let is_new = Some(*own) > known;
        if is_new {
            self.counted_at = now;
        }
        is_new
    }
}

impl OpenBurst {
    fn new(total: &XidCount, now: Instant) -> Self {
        Self {
            burst: XidBurst {
                gpu: total.gpu.clone(),
                xid: total.xid,
                count: 0,
                first: total.last,
                last: total.last,
                processes: Vec::new(),
                process_inferred_from: None,
                line: None,
                from_nvml: false,
            },
            opened_at: now,
            closes_at: now,
            pid_candidates: Vec::new(),
        }
    }

    fn add_details(&mut self, report: XidReport) {
        let burst = &mut self.burst;
        burst.from_nvml |= report.source == XidSource::Nvml;
        if let Some(line) = report.line
            && burst
                .line
                .as_ref()
                .is_none_or(|kept| is_more_informative(&line, kept))
        {
            burst.line = Some(line);
        }
        if let Some(process) = report.process
            && burst.processes.len() < MAX_PROCESSES
            && burst.processes.iter().all(|named| named.pid != process.pid)
        {
            burst.processes.push(process);
        }
    }

    fn add_pid_candidates(&mut self, other: &XidBurst) {
        for process in &other.processes {
            if self.pid_candidates.len() < 2
                && self
                    .pid_candidates
                    .iter()
                    .all(|(_, known)| known.pid != process.pid)
            {
                self.pid_candidates.push((other.xid, process.clone()));
            }
        }
    }

    fn so_far(&self) -> XidBurst {
        let mut burst = self.burst.clone();
        if let ([], [(xid, process)]) = (burst.processes.as_slice(), self.pid_candidates.as_slice())
        {
            burst.processes.push(process.clone());
            burst.process_inferred_from = Some(*xid);
        }
        burst
    }
}

/// A burst keeps its first line, which usually names the cause. A later line replaces it if it has
/// a recovery action, is the first fatal one, or is the first with a pid.
fn is_more_informative(line: &XidLine, kept: &XidLine) -> bool {
    line.recovery.is_some()
        || (kept.nonfatal && !line.nonfatal)
        || (kept.pid.is_none() && line.pid.is_some() && kept.nonfatal == line.nonfatal)
}

#[cfg(test)]
mod tests;
