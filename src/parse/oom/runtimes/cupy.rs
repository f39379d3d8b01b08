//! CuPy's memory pool.

use crate::model::oom::{FailedAllocation, Framework};
use crate::parse::oom::squeezed::{Squeezed, pattern};
use crate::parse::oom::wording::{Message, Runtime, Wording};

pub(super) const RUNTIME: Runtime = Runtime {
    names: &["cupy"],
    framework: Some(Framework::CuPy),
    wordings: &[Wording {
        opening: "outofmemoryallocating",
        read,
    }],
};

fn read(text: Squeezed) -> Option<Message> {
    let text = text.first(200);
    Some(Message::Failure(FailedAllocation {
        request: Some(text.request(pattern!(r"^outofmemoryallocatingSIZE"))?),
        reserved: text.size(pattern!(r"allocatedsofar:SIZE")),
        limit: text.size(pattern!(r"limitsetto:SIZE")),
        ..FailedAllocation::default()
    }))
}
