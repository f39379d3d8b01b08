//! The number of a job whose cgroup is named after its SLUID, as it is from Slurm 26.05.
//!
//! Our prolog records both ids. Otherwise the title of the job's `slurmstepd` has the number. Which
//! GPU a process uses proves nothing, since a GPU may be shared, or used by a job that does not hold it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::folder::JobMapping;
use super::job_id::{self, IdForm};
use crate::source::workload::cgroup_ids::is_sluid;
use crate::source::workload::{cgroup_files, cgroup_tree};
use crate::source::{SourceConfig, files, spawn_thread};
use crate::sync::Lock;

const MAX_REMEMBERED: usize = 4096;
const RETRY: Duration = Duration::from_secs(5);
/// Reading a process's title blocks while that process is stuck in the driver.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(1);

pub(in crate::source::workload) struct JobNumbers {
    /// `None` without a job-mapping folder. The SLUID is then the job's only id.
    places: Option<Arc<Places>>,
    /// By SLUID. A job stays after its end, for the kernel's lines and the events that follow.
    known: Mutex<HashMap<String, Known>>,
}

struct Places {
    job_mapping: PathBuf,
    cgroups: PathBuf,
    procfs: PathBuf,
}

struct Known {
    id: String,
    used: Instant,
    /// When to search again, if nothing was found.
    retry: Option<Instant>,
}

impl JobNumbers {
    pub fn new(config: &SourceConfig) -> Self {
        let places = (!config.job_mapping.as_os_str().is_empty()).then(|| Places {
            job_mapping: config.job_mapping.clone(),
            cgroups: cgroup_files::mount(config),
            procfs: config.procfs.clone(),
        });
        Self {
            places: places.map(Arc::new),
            known: Mutex::default(),
        }
    }

    /// The id under which the job of a cgroup is exported. It searches at once for a new SLUID, so
    /// that not even a job's first sample or record has another id than its later ones.
    pub fn job_id(&self, in_cgroup: &str) -> String {
        let Some(places) = self.places.as_ref().filter(|_| is_sluid(in_cgroup)) else {
            return in_cgroup.to_owned();
        };
        let now = Instant::now();
        if let Some(known) = self.known.locked().get_mut(in_cgroup) {
            known.used = now;
            if known.retry.is_none_or(|at| now < at) {
                return known.id.clone();
            }
        }
        let (sender, receiver) = mpsc::channel();
        let (places, sluid) = (places.clone(), in_cgroup.to_owned());
        let _ = spawn_thread("job-number", move || {
            drop(sender.send(places.search(&sluid)))
        });
        match receiver.recv_timeout(SEARCH_TIMEOUT) {
            Ok(Some(id)) => self.remember(in_cgroup, &id, None),
            // Each further search would leave another thread stuck.
            Err(mpsc::RecvTimeoutError::Timeout) => self.remember(in_cgroup, in_cgroup, None),
            _ => self.remember(in_cgroup, in_cgroup, Some(now + RETRY)),
        }
    }

    pub fn learn(&self, mapping: &JobMapping) {
        for (sluid, id) in ids_by_sluid(mapping) {
            self.remember(sluid, id, None);
        }
    }

    /// Returns the id. A search that found nothing does not undo what another thread has found.
    fn remember(&self, sluid: &str, id: &str, retry: Option<Instant>) -> String {
        let mut all = self.known.locked();
        if let Some(known) = all
            .get(sluid)
            .filter(|it| it.retry.is_none() && retry.is_some())
        {
            return known.id.clone();
        }
        if all.len() >= MAX_REMEMBERED && !all.contains_key(sluid) {
            let oldest = all.values().map(|known| known.used).min();
            all.retain(|_, known| Some(known.used) != oldest);
        }
        let known = Known {
            id: id.to_owned(),
            used: Instant::now(),
            retry,
        };
        all.insert(sluid.to_owned(), known);
        id.to_owned()
    }
}

impl Places {
    fn search(&self, sluid: &str) -> Option<String> {
        let mapping = JobMapping::read(&self.job_mapping, None).unwrap_or_default();
        let mapped = ids_by_sluid(&mapping).find(|(known, _)| *known == sluid);
        (mapped.map(|(_, id)| id.to_owned())).or_else(|| self.number_in_title(sluid))
    }

    /// Each step's `slurmstepd` is in `SLUID/step_S/slurm`, where a job cannot put its own processes.
    fn number_in_title(&self, sluid: &str) -> Option<String> {
        let is_job = |folder: &Path| {
            let parent = folder.parent().and_then(Path::to_str);
            folder.file_name() == Some(OsStr::new(sluid))
                && parent.is_some_and(|parent| parent.ends_with("slurmstepd.scope"))
        };
        let (job, ..) = cgroup_tree::walk(&self.cgroups).find(|(folder, ..)| is_job(folder))?;
        files::names(&job).ok()?.find_map(|step| {
            let pids = files::text(job.join(step).join("slurm/cgroup.procs")).ok()?;
            pids.lines().find_map(|pid| {
                let process = self.procfs.join(pid);
                // The pid is another process's if procfs shows another PID namespace.
                let cgroup = files::text(process.join("cgroup")).ok()?;
                cgroup.contains(sluid).then_some(())?;
                number_of_step(&files::text(process.join("cmdline")).ok()?)
            })
        })
    }
}

/// A prolog that writes SLUIDs has chosen them as the ids.
fn ids_by_sluid(mapping: &JobMapping) -> impl Iterator<Item = (&str, &str)> {
    let recorded = (mapping.records.iter())
        .filter_map(|(id, record)| Some((record.sluid.as_deref()?, id.as_str())));
    let listed = mapping.entries.iter().map(|entry| entry.job.as_str());
    recorded.chain(listed.filter(|id| is_sluid(id)).map(|id| (id, id)))
}

/// From `slurmstepd: [7301.batch]`.
fn number_of_step(title: &str) -> Option<String> {
    let (number, _step) = title.strip_prefix("slurmstepd: [")?.split_once('.')?;
    job_id::parse(number).filter(|id| IdForm::of(id) == IdForm::Number)
}
