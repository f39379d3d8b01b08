//! The error codes of CUDA, HIP and cuBLAS, which come without figures.

use crate::model::oom::FailedAllocation;
use crate::parse::oom::wording::{Message, Runtime, Wording};

pub(super) const RUNTIME: Runtime = Runtime {
    names: &[],
    framework: None,
    wordings: &[Wording {
        opening: "(?:cuda|hip)error(?:memoryallocation)?:outofmemory|cublas_status_alloc_failed|error:cuda_error_out_of_memory",
        read: |_| Some(Message::Failure(FailedAllocation::default())),
    }],
};
