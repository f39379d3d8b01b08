//! What anyone may see of an event. All that is not listed here is private.

use crate::model::event::EventRecord;
use crate::model::oom::Verdict;
use crate::model::text;
use crate::view::job::how_it_ended;
use crate::view::names;

/// Set on an event of which something was left out for this viewer.
const REDACTED: &str = "vramscope.redacted";
const VERDICT: &str = "vramscope.verdict";

/// The agent makes these events' bodies from the driver's figures, its own sentences, and the names
/// of processes and workloads. They quote no job and no line of the kernel's log.
const PUBLIC_BODIES: [&str; 8] = [
    "vramscope.gpu.xid",
    "vramscope.gpu.driver_failure",
    "vramscope.gpu.state",
    "vramscope.nvswitch.sxid",
    "vramscope.source.state",
    "vramscope.health.change",
    "vramscope.host.oom_kill",
    "vramscope.workload.end",
];

/// Figures, the agent's own words, and names of the kind that the metrics have as labels.
const PUBLIC_ATTRIBUTES: &[&str] = &[
    "log.record.uid",
    VERDICT,
    // The device.
    "hw.id",
    "hw.vendor",
    "hw.model",
    "device",
    "pci_bus_id",
    "mig.gpu_instance",
    "mig.compute_instance",
    // The workload and its process.
    "k8s.namespace.name",
    "k8s.pod.name",
    "k8s.container.name",
    "container.id",
    "slurm.job.id",
    "slurm.job.user",
    "slurm.job.account",
    "source",
    "user.id",
    "process.pid",
    "process.executable.name",
    "vramscope.gpu.holders",
    // Faults and health.
    "xid",
    "sxid",
    "fatal",
    "reason",
    "problem",
    "severity",
    "action",
    "vramscope.xid.count",
    "vramscope.xid.class",
    "vramscope.xid.meaning",
    "vramscope.xid.action",
    "vramscope.fault.count",
    "vramscope.fault.meaning",
    "vramscope.fault.action",
    "vramscope.gpu.state",
    "vramscope.gpu.reason",
    "vramscope.source.state",
    "vramscope.source.reason",
    "vramscope.source.remedy",
    "vramscope.health.change",
    "vramscope.health.summary",
    "vramscope.health.since",
    "vramscope.health.status",
    // Jobs and their memory.
    "process.exit.code",
    "vramscope.job.signal",
    "vramscope.job.vanished",
    "vramscope.job.duration",
    "vramscope.job.certain",
    "vramscope.oom.request_bytes",
    "vramscope.oom_kill.scope",
    // A workload's totals.
    "vramscope.workload.gpus",
    "vramscope.workload.duration",
    "vramscope.workload.partial",
    "vramscope.workload.gpu.allocated_seconds",
    "vramscope.workload.gpu.busy_seconds",
    "vramscope.workload.gpu.idle_seconds",
    "vramscope.workload.gpu.energy_joules",
    "vramscope.workload.gpu.peak_memory_bytes",
];

pub(crate) fn public_part(whole: EventRecord) -> EventRecord {
    let mut public = whole.clone();
    (public.attributes).retain(|name, _| PUBLIC_ATTRIBUTES.contains(&name.as_ref()));
    // A job's launcher can give any text as its verdict.
    let verdict = whole.text(VERDICT).map(|name| name.to_owned().into());
    if let Some(Verdict::Other(_)) = verdict {
        public.attributes.remove(VERDICT);
    }
    if !PUBLIC_BODIES.contains(&public.event_name.as_ref()) {
        public.body = body_of_attributes(&public);
    }
    if public != whole {
        public.attributes.insert(REDACTED.into(), true.into());
    }
    public
}

fn body_of_attributes(event: &EventRecord) -> String {
    let verdict = (event.text(VERDICT)).map_or_else(String::new, |name| format!(" ({name})"));
    match &*event.event_name {
        "vramscope.pool.oom" => {
            let bytes = event.integer("vramscope.oom.request_bytes");
            match bytes.and_then(|bytes| u64::try_from(bytes).ok()) {
                Some(bytes) => {
                    format!(
                        "Out of memory{verdict}: a request for {} failed",
                        text::bytes(bytes)
                    )
                }
                None => format!("Out of memory{verdict}"),
            }
        }
        "vramscope.job.exit" => {
            let end = how_it_ended(
                event.text("process.executable.name"),
                event.text("vramscope.job.signal"),
                event.integer("process.exit.code"),
            );
            match event.float("vramscope.job.duration") {
                Some(seconds) => format!("{end} after {}{verdict}", names::duration(seconds)),
                None => end + &verdict,
            }
        }
        name => name.to_owned(),
    }
}
