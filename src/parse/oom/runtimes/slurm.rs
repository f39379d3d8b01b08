//! Slurm's report of an OOM kill in a job step.

use crate::parse::oom::wording::{Message, Runtime, Wording};

pub(super) const RUNTIME: Runtime = Runtime {
    names: &[],
    framework: None,
    wordings: &[Wording {
        opening: r"detected\d+oom[-_]killevent",
        read: |_| Some(Message::SlurmKill),
    }],
};
