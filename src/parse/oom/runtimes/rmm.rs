//! The RAPIDS Memory Manager.

use crate::model::oom::{AllocatorCause, FailedAllocation, Framework};
use crate::parse::oom::squeezed::{Squeezed, pattern};
use crate::parse::oom::wording::{Message, Runtime, Wording};

pub(super) const RUNTIME: Runtime = Runtime {
    names: &["rmm"],
    framework: Some(Framework::Rmm),
    wordings: &[Wording {
        opening: "bad_alloc:out_of_memory:",
        read,
    }],
};

fn read(text: Squeezed) -> Option<Message> {
    let text = text.first(400);
    let is_capped = text.has("maximumpoolsizeexceeded") || text.has("exceededmemorylimit");
    Some(Message::Failure(FailedAllocation {
        cause: if is_capped {
            AllocatorCause::Cap
        } else {
            AllocatorCause::NoMemory
        },
        request: text.request(pattern!(r"failedtoallocateSIZE")),
        ..FailedAllocation::default()
    }))
}
