//! The runtime that each listener runs on.

use std::io;

use tokio::runtime::{self, Runtime};

pub(crate) fn single_threaded_runtime() -> io::Result<Runtime> {
    runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(2)
        .build()
}
