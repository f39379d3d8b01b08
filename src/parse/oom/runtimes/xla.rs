//! XLA's allocator, which JAX and TensorFlow share.

use crate::model::oom::{AllocatorCause, FailedAllocation, Framework};
use crate::parse::oom::squeezed::{Squeezed, pattern};
use crate::parse::oom::wording::{Message, Runtime, Wording};

pub(super) const RUNTIME: Runtime = Runtime {
    names: &["jax", "tensorflow", "xla"],
    framework: Some(Framework::Xla),
    wordings: &[
        Wording {
            opening: "resource_exhausted:outofmemory(?:whiletryingtoallocate|allocating)?|oomwhenallocatingtensor",
            read: |text| Some(Message::Failure(with_request(text).unwrap_or_default())),
        },
        Wording {
            opening: "outofmemorywhiletryingtoallocate|failedtoallocaterequestfor|ranoutofmemorytryingtoallocate",
            read: |text| with_request(text).map(Message::Failure),
        },
        Wording {
            opening: r"limit:\d+inuse:|total_region_allocated_bytes_:",
            read: statistics,
        },
    ],
};

fn with_request(text: Squeezed) -> Option<FailedAllocation> {
    let text = text.first(200);
    let exact = text.byte_count(pattern!(r"^[a-z_:]+[\d.]+[a-z]+\((?:roundedto)?(\d+)b?\)"));
    let rounded = text.request(pattern!(r"^[a-z_:]+(?:allocate|allocating|requestfor)SIZE"));
    Some(FailedAllocation {
        request: Some(exact.or(rounded)?),
        device: text.number(pattern!(r"ondeviceordinal(\d{1,2})(?:\D|$)|gpu_(\d+)_bfc")),
        cause: if text.has("thisisnotafailure") {
            AllocatorCause::Warning
        } else {
            AllocatorCause::NoMemory
        },
        ..FailedAllocation::default()
    })
}

fn statistics(text: Squeezed) -> Option<Message> {
    Some(Message::Statistics(FailedAllocation {
        limit: text.byte_count(pattern!(r"^limit:(\d+)inuse:")),
        active: text.byte_count(pattern!(r"^limit:\d+inuse:(\d+)maxinuse")),
        reserved: text.byte_count(pattern!(r"^total[a-z_]+:(\d+)memory_limit")),
        ..FailedAllocation::default()
    }))
}
