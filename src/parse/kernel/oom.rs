//! Parses the OOM killer's report, which describes each kill over several lines.
//!
//! Only the `Killed process` line is always present. The kernel rate-limits the other lines, and
//! prints them only for the first victim of a group kill.

use crate::model::fault::{OomScope, OomVictim};
use crate::model::text;
use crate::parse::lines::scan::{after, split_number};

const MAX_NAME_BYTES: usize = 64;
const MAX_CGROUP_BYTES: usize = 1024;
/// Pids are remembered because a group kill repeats its first victim, and old kernels repeat a
/// victim for each of its threads.
const MAX_KILLED_PIDS: usize = 1024;

pub(super) enum OomLine {
    /// `python invoked oom-killer: ...`
    Invoked(String),
    /// `oom-kill:constraint=...,task=python,pid=7,uid=0`
    Chosen(OomVictim),
    /// `Task in /a/b killed as a result of limit of /a`, before Linux 5.0.
    OverLimit(String, String),
    /// `Tasks in /a are going to be killed due to memory.oom.group set`
    Group(String),
    /// `OOM victim 7 (python) is already exiting. Skip killing the task`
    Skipped,
    Killed(OomVictim),
}

impl OomLine {
    pub fn parse(message: &str) -> Option<Self> {
        if let Some(fields) = message.strip_prefix("oom-kill:") {
            chosen(fields).map(Self::Chosen)
        } else if let Some(rest) = message.strip_prefix("Task in ") {
            let (cgroup, limit) = rest.split_once(" killed as a result of limit of ")?;
            Some(Self::OverLimit(path(cgroup)?, path(limit)?))
        } else if let Some(rest) = message.strip_prefix("Tasks in ") {
            path(rest.split_once(" are going to be killed")?.0).map(Self::Group)
        } else if let Some((invoker, _)) = message.split_once(" invoked oom-killer: ") {
            (!invoker.contains(": ")).then(|| Self::Invoked(name(invoker)))
        } else if message.contains(": OOM victim ") {
            Some(Self::Skipped)
        } else {
            killed(message).map(Self::Killed)
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct OomReportParser {
    /// Details that apply to the next victim.
    next_details: OomVictim,
    /// The victim of an `oom-kill:` line, until its `Killed process` line arrives.
    chosen: Option<OomVictim>,
    /// Details that apply to all remaining victims of a group kill.
    group_details: Option<OomVictim>,
    last_killed: Option<OomVictim>,
    killed_pids: Vec<u32>,
}

impl OomReportParser {
    pub fn read(&mut self, line: OomLine) -> Option<OomVictim> {
        let mut completed = None;
        match line {
            OomLine::Invoked(invoker) => {
                completed = std::mem::take(self).chosen;
                self.next_details.invoker = Some(invoker);
            }
            OomLine::Chosen(victim) => {
                let invoker = self.next_details.invoker.take();
                completed = std::mem::take(self).chosen;
                self.chosen = Some(OomVictim { invoker, ..victim });
            }
            OomLine::OverLimit(cgroup, limit) => {
                self.next_details.scope = Some(OomScope::Cgroup);
                self.next_details.cgroup = Some(cgroup);
                self.next_details.limit_cgroup = Some(limit);
            }
            OomLine::Group(cgroup) => {
                let first = self.last_killed.take().unwrap_or_default();
                self.group_details = Some(OomVictim {
                    cgroup: Some(cgroup),
                    with_group: true,
                    scope: first.scope,
                    limit_cgroup: first.limit_cgroup,
                    invoker: first.invoker,
                    ..OomVictim::default()
                });
            }
            OomLine::Skipped => self.chosen = None,
            OomLine::Killed(victim) if self.killed_pids.contains(&victim.pid) => {}
            OomLine::Killed(victim) => {
                if self.killed_pids.len() < MAX_KILLED_PIDS {
                    self.killed_pids.push(victim.pid);
                }
                let victim = self.with_context(victim);
                self.last_killed = Some(victim.clone());
                completed = Some(victim);
            }
        }
        completed
    }

    fn with_context(&mut self, victim: OomVictim) -> OomVictim {
        let next = std::mem::take(&mut self.next_details);
        // The kill may name another thread of the chosen process.
        let same = |chosen: &mut OomVictim| chosen.pid == victim.pid || chosen.name == victim.name;
        let chosen = self.chosen.take_if(same);
        let context = chosen
            .or_else(|| self.group_details.clone())
            .unwrap_or(next);
        OomVictim {
            name: victim.name.or(context.name),
            uid: victim.uid.or(context.uid),
            scope: context.scope.or(victim.scope),
            cgroup: context.cgroup,
            limit_cgroup: context.limit_cgroup,
            invoker: context.invoker,
            with_group: context.with_group,
            ..victim
        }
    }

    /// Ends the report. Returns a victim that was chosen and not skipped: that process was killed,
    /// even if its `Killed process` line was lost.
    pub fn settle(&mut self) -> Option<OomVictim> {
        let victim = std::mem::take(self).chosen?;
        // If the line arrives later, it must not count as a second kill.
        self.killed_pids.push(victim.pid);
        Some(victim)
    }
}

fn chosen(fields: &str) -> Option<OomVictim> {
    // Split from the right, since a process name may contain any character.
    let (fields, uid) = fields.rsplit_once(",uid=")?;
    let (fields, pid) = fields.rsplit_once(",pid=")?;
    let (fields, task) = fields.split_once(",task=")?;
    let (fields, cgroup) = fields.split_once(",task_memcg=").unwrap_or((fields, ""));
    let constraint = after(fields, "constraint=CONSTRAINT_").unwrap_or_default();
    let scope = match constraint.split(',').next() {
        // Linux 5.0 and 5.1 print NONE for a cgroup's limit too.
        _ if fields.contains(",oom_memcg=") => Some(OomScope::Cgroup),
        Some("MEMCG") => Some(OomScope::Cgroup),
        Some("NONE") => Some(OomScope::Host),
        Some("CPUSET" | "MEMORY_POLICY") => Some(OomScope::NumaNodes),
        _ => None,
    };
    Some(OomVictim {
        pid: pid.parse().ok()?,
        name: Some(name(task)),
        uid: uid.parse().ok(),
        cgroup: path(cgroup),
        limit_cgroup: after(fields, ",oom_memcg=").and_then(path),
        scope,
        ..OomVictim::default()
    })
}

/// `[CAUSE: ]Killed process 7[, UID 48,] (python) total-vm:9kB, anon-rss:8kB, ... UID:0 ...`
fn killed(message: &str) -> Option<OomVictim> {
    let (cause, rest) = message.split_once("Killed process ")?;
    let scope = match cause {
        "" => None,
        "Memory cgroup out of memory: " => Some(OomScope::Cgroup),
        "Out of memory: " | "Out of memory (oom_kill_allocating_task): " => Some(OomScope::Host),
        _ => return None,
    };
    let (pid, rest) = split_number(rest)?;
    let (before_name, rest) = rest.split_once('(')?;
    let (process, figures) = rest.rsplit_once(')')?;
    let bytes = |key| {
        let (kib, unit) = split_number::<u64>(after(figures, key)?)?;
        kib.checked_mul(1024).filter(|_| unit.starts_with("kB"))
    };
    let uid = [(figures, "UID:"), (figures, "UID "), (before_name, "UID ")];
    Some(OomVictim {
        pid,
        name: Some(name(process)),
        uid: (uid.iter()).find_map(|(text, key)| Some(split_number(after(text, key)?)?.0)),
        scope,
        total_vm: bytes("total-vm:"),
        anon_rss: bytes("anon-rss:"),
        file_rss: bytes("file-rss:"),
        shmem_rss: bytes("shmem-rss:"),
        score_adjustment: after(figures, "oom_score_adj:").and_then(|n| Some(split_number(n)?.0)),
        ..OomVictim::default()
    })
}

fn name(name: &str) -> String {
    text::one_line(name, MAX_NAME_BYTES)
}

fn path(cgroup: &str) -> Option<String> {
    cgroup
        .starts_with('/')
        .then(|| text::one_line(cgroup, MAX_CGROUP_BYTES))
}
