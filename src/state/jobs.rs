//! The jobs that send heartbeats, from the first heartbeat until the event for the job's end.
//!
//! `L` is what the caller checks to see whether a job still runs: its processes, or its cgroup.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::usage::Payer;
use crate::ingest::Refusal;
use crate::model::job::JobExit;
use crate::model::oom::Verdict;
use crate::model::pushed::{Origin, Owner, Peer};
use crate::model::usage::{JobUsage, UsageTotals};
use crate::model::workload::Workload;

const MAX_JOBS: usize = 2048;
const MAX_JOBS_PER_USER: usize = 1024;
/// Processes that the agent cannot tell apart count as one for each owner.
const MAX_JOBS_PER_PROCESS: usize = 256;
/// All of one user's jobs can end at once.
const ENDS_KEPT: usize = MAX_JOBS_PER_USER;
/// A job whose processes the agent cannot see is forgotten this long after its last heartbeat.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(60);
/// A job whose report has not become an event in this time has lost that report.
const REPORT_TIMEOUT: Duration = Duration::from_secs(30);

/// The sender, and its id for the job.
type Key = (Peer, String);

pub(crate) struct RunningJobs<L> {
    jobs: BTreeMap<Key, (RunningJob, Tracking<L>)>,
    ends: VecDeque<End>,
}

#[derive(Clone)]
pub(crate) struct RunningJob {
    pub origin: Origin,
    pub heartbeat: JobExit,
    pub heartbeat_arrived: Instant,
    /// When the job was found to have ended.
    pub gone: Option<Instant>,
    /// When the report of its end arrived, while the agent still looks for the cause.
    reported: Option<Instant>,
    /// Only for a job that has asked for a summary.
    usage: Option<JobUsage>,
}

enum Tracking<L> {
    Processes(L),
    Cgroup(L),
    /// The job's cgroup has not been looked for since the last heartbeat.
    CgroupWanted,
    None,
}

struct End {
    key: Option<Key>,
    workload: Workload,
    verdict: Option<Verdict>,
    at: Instant,
}

impl<L: Clone> RunningJobs<L> {
    pub fn new() -> Self {
        Self {
            jobs: BTreeMap::new(),
            ends: VecDeque::new(),
        }
    }

    /// Takes all of `heartbeats`, or none. `processes` are the sender's, if the agent can see them.
    pub fn add_heartbeats(
        &mut self,
        origin: &Origin,
        heartbeats: Vec<JobExit>,
        processes: Option<L>,
        now: Instant,
    ) -> Result<(), Refusal> {
        // A heartbeat that was on its way can arrive after the job's end.
        let running: BTreeMap<Key, JobExit> = heartbeats
            .into_iter()
            .filter_map(|job| Some((key(&origin.owner, &job)?, job)))
            .filter(|(key, _)| !self.ends.iter().any(|end| end.key.as_ref() == Some(key)))
            .collect();
        let new = running.keys().filter(|key| !self.jobs.contains_key(key));
        self.check_limits(origin, new.count())?;
        for (key, heartbeat) in running {
            let known = self.jobs.remove(&key);
            let usage = known.as_ref().and_then(|(job, _)| job.usage);
            let usage = heartbeat.summary.then(|| usage.unwrap_or_default());
            let tracking = match (processes.clone(), known) {
                (Some(processes), _) => Tracking::Processes(processes),
                (_, Some((_, known @ (Tracking::Processes(_) | Tracking::Cgroup(_))))) => known,
                _ if ends_with_its_jobs(&origin.owner.workload) => Tracking::CgroupWanted,
                _ => Tracking::None,
            };
            let job = RunningJob {
                origin: origin.clone(),
                heartbeat,
                heartbeat_arrived: now,
                gone: None,
                reported: None,
                usage,
            };
            self.jobs.insert(key, (job, tracking));
        }
        Ok(())
    }

    /// Keeps the job from being taken for vanished if its sender gives up waiting for the answer.
    /// Returns what has been counted for it.
    pub fn report_arrived(
        &mut self,
        owner: &Owner,
        job: &JobExit,
        now: Instant,
    ) -> Option<JobUsage> {
        let (job, _) = self.jobs.get_mut(&key(owner, job)?)?;
        job.reported = Some(now);
        job.usage
    }

    /// The pids of the senders that have asked for a summary, and whose job only they identify.
    pub fn launchers_without_workload(&self) -> BTreeSet<u32> {
        let origins = (self.jobs.values()).filter_map(|(job, _)| job.usage.and(Some(&job.origin)));
        let bare = origins.filter(|origin| origin.owner.workload == Workload::default());
        bare.filter_map(|origin| origin.pid).collect()
    }

    /// Adds one round's charges to the jobs that have asked for a summary.
    pub fn add_usage(&mut self, charges: &BTreeMap<Payer, UsageTotals>, watched: Duration) {
        for (RunningJob { usage, origin, .. }, _) in self.jobs.values_mut() {
            let Some(usage) = usage else { continue };
            let mut sample = UsageTotals::default();
            for (payer, &totals) in charges {
                let is_own = match *payer {
                    Payer::Workload(workload) => workload.agrees_with(&origin.owner.workload),
                    Payer::Launcher(pid) => origin.pid == Some(pid),
                };
                if is_own {
                    sample.add_beside(totals);
                }
            }
            usage.totals.add_later(sample);
            usage.watched_seconds += watched.as_secs_f64();
        }
    }

    /// Records a job's end. `verdict` is that of its event.
    pub fn end(&mut self, owner: &Owner, job: &JobExit, verdict: Option<Verdict>, now: Instant) {
        let key = key(owner, job);
        if let Some(key) = &key {
            self.jobs.remove(key);
        }
        if self.ends.len() == ENDS_KEPT {
            self.ends.pop_front();
        }
        self.ends.push_back(End {
            key,
            workload: owner.workload.clone(),
            verdict,
            at: now,
        });
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn any_in(&self, workload: &Workload) -> bool {
        self.jobs
            .values()
            .any(|(job, _)| job.origin.owner.workload.overlaps(workload))
    }

    /// Whether a job in the workload has ended with the verdict `host_oom` at or after `since`.
    pub fn any_host_oom_since(&self, workload: &Workload, since: Instant) -> bool {
        self.ends.iter().any(|end| {
            end.verdict == Some(Verdict::HostOom)
                && end.at >= since
                && end.workload.overlaps(workload)
        })
    }

    pub fn last_end_before(&self, workload: &Workload, time: Instant) -> Option<Instant> {
        let mut ends = self.ends.iter();
        Some(
            ends.rfind(|end| end.at <= time && end.workload.overlaps(workload))?
                .at,
        )
    }

    /// The workloads for which the caller should call `set_cgroup`.
    pub fn cgroups_wanted(&self) -> BTreeSet<Workload> {
        let jobs = self
            .jobs
            .values()
            .filter(|(_, tracking)| matches!(tracking, Tracking::CgroupWanted));
        jobs.map(|(job, _)| job.origin.owner.workload.clone())
            .collect()
    }

    pub fn set_cgroup(&mut self, workload: &Workload, cgroup: Option<L>) {
        for (job, tracking) in self.jobs.values_mut() {
            if matches!(tracking, Tracking::CgroupWanted) && job.origin.owner.workload == *workload
            {
                *tracking = cgroup.clone().map_or(Tracking::None, Tracking::Cgroup);
            }
        }
    }

    /// The jobs that have ended without a report. Each stays until `end` is called for it.
    pub fn vanished(&mut self, has_ended: impl Fn(&L) -> bool, now: Instant) -> Vec<RunningJob> {
        self.jobs.retain(|_, (job, tracking)| {
            matches!(tracking, Tracking::Processes(_))
                || job.gone.is_some()
                || now - job.heartbeat_arrived < HEARTBEAT_TIMEOUT
        });
        let mut vanished = Vec::new();
        for (job, tracking) in self.jobs.values_mut() {
            if let Tracking::Processes(tracked) | Tracking::Cgroup(tracked) = tracking
                && job.reported.is_none_or(|at| now - at >= REPORT_TIMEOUT)
                && (job.gone.is_some() || has_ended(tracked))
            {
                job.gone.get_or_insert(now);
                vanished.push(job.clone());
            }
        }
        vanished
    }

    fn check_limits(&self, origin: &Origin, new: usize) -> Result<(), Refusal> {
        let (quota_key, user_key) = (origin.owner.quota_key(), origin.owner.user_key());
        let origins = || self.jobs.values().map(|(job, _)| &job.origin);
        let own = origins()
            .filter(|other| other.pid == origin.pid && other.owner.quota_key() == quota_key);
        let of_user = origins().filter(|other| other.owner.user_key() == user_key);
        for (count, limit, whose) in [
            (own.count(), MAX_JOBS_PER_PROCESS, "this sender"),
            (of_user.count(), MAX_JOBS_PER_USER, "this user"),
            (self.jobs.len(), MAX_JOBS, "the agent"),
        ] {
            if count + new > limit {
                let cause = format!("{whose} would have more than {limit} running jobs");
                return Err(Refusal::TooManyDevices(cause));
            }
        }
        Ok(())
    }
}

/// A pod outlasts the restarts of its containers, so a pod's cgroup says nothing about a job.
fn ends_with_its_jobs(workload: &Workload) -> bool {
    workload.container.is_some()
        || workload.container_id.is_some()
        || workload.slurm_job_id.is_some()
}

fn key(owner: &Owner, job: &JobExit) -> Option<Key> {
    Some((owner.peer, job.id.clone()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_has_not_vanished_while_its_report_is_handled() {
        let job = r#"{"id":"a","timestamp":"2026-01-02T03:04:05Z","duration_seconds":1}"#;
        let job: JobExit = serde_json::from_str(job).unwrap();
        let origin = Origin {
            owner: Owner {
                peer: Peer::User(7),
                workload: Workload::default(),
            },
            source: "run".into(),
            gpu: None,
            pid: Some(1),
        };
        let (mut jobs, now) = (RunningJobs::new(), Instant::now());
        jobs.add_heartbeats(&origin, vec![job.clone()], Some(()), now)
            .unwrap();
        jobs.report_arrived(&origin.owner, &job, now);
        assert!(
            jobs.vanished(|()| true, now + REPORT_TIMEOUT / 2)
                .is_empty()
        );
        assert_eq!(jobs.vanished(|()| true, now + REPORT_TIMEOUT).len(), 1);
    }
}
