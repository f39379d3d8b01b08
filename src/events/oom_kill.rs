//! The kernel's OOM kills.

use std::fmt::Write;

use crate::diagnose::advice::HOST_OOM;
use crate::model::event::{Event, EventName, Severity};
use crate::model::fault::{CountedKill, OomKill, OomScope};

use crate::model::oom::Verdict;
use crate::model::text;
use crate::view::advice;
use crate::view::job::{counted_kill, kill_reason};
use crate::view::names::{process_name, workload_name};

/// A process that the kernel log names.
pub(crate) fn logged(kill: &OomKill) -> Event {
    let victim = &kill.victim;
    let scope = victim.scope.map(|scope| match scope {
        OomScope::Host => "host",
        OomScope::Cgroup => "cgroup",
        OomScope::NumaNodes => "numa",
    });
    let reason = kill_reason(victim.scope);
    let process = process_name(victim.pid, victim.name.as_deref(), &kill.workload);
    let group = if victim.with_group {
        " with the rest of its cgroup"
    } else {
        ""
    };
    let mut body = format!("The kernel killed {process}{group} {reason}");
    if let Some(resident) = victim.resident() {
        let _ = write!(body, "; it held {}", text::bytes(resident));
    }
    Event::new(EventName::HostOomKill, kill.time, Severity::Error, &body)
        .with_all(verdict().into_iter().filter(|_| kill.has_verdict))
        .with("process.pid", victim.pid)
        .with_known("process.executable.name", victim.name.as_deref())
        .with_known("user.id", victim.uid.map(|uid| uid.to_string()))
        .with_known("process.linux.cgroup", victim.cgroup.as_deref())
        .with_all(kill.workload.attributes())
        .with_known("vramscope.oom_kill.scope", scope)
        .with_known(
            "vramscope.oom_kill.limit_cgroup",
            victim.limit_cgroup.as_deref(),
        )
        .with_known("vramscope.oom_kill.invoker", victim.invoker.as_deref())
        .with_known(
            "vramscope.oom_kill.with_group",
            victim.with_group.then_some(true),
        )
        .with_known("vramscope.oom_kill.virtual_bytes", victim.total_vm)
        .with_known("vramscope.oom_kill.anon_rss_bytes", victim.anon_rss)
        .with_known("vramscope.oom_kill.file_rss_bytes", victim.file_rss)
        .with_known("vramscope.oom_kill.shmem_rss_bytes", victim.shmem_rss)
        .with_known(
            "vramscope.oom_kill.score_adjustment",
            victim.score_adjustment,
        )
}

/// A kill that shows only in the count of the workload's cgroup.
pub(crate) fn counted(kill: &CountedKill) -> Event {
    let workload = workload_name(&kill.workload).unwrap_or_else(|| "a workload".into());
    let place = match &kill.workload.container {
        Some(container) => format!("container {container} of {workload}"),
        None => workload,
    };
    let body = counted_kill(kill, &place);
    Event::new(EventName::HostOomKill, kill.time, Severity::Error, &body)
        .with_all(verdict())
        .with_all(kill.workload.attributes())
        .with_known(
            "vramscope.oom_kill.scope",
            kill.at_limit.then_some("cgroup"),
        )
        .with_known(
            "vramscope.oom_kill.with_group",
            kill.with_group.then_some(true),
        )
        .with_known("vramscope.oom_kill.limit_bytes", kill.limit)
}

fn verdict() -> [(&'static str, String); 2] {
    [
        ("vramscope.verdict", Verdict::HostOom.to_string()),
        ("vramscope.advice", advice::lines(&HOST_OOM)),
    ]
}
