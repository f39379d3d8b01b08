//! Makes glibc's malloc return large blocks to the kernel.

/// Once glibc has freed a large block, it raises both thresholds and keeps up to 64 MiB for each
/// thread. Setting them turns that off. A threshold that the user has set is left alone.
#[allow(unsafe_code)]
pub(super) fn set_thresholds() {
    #[cfg(target_env = "gnu")]
    for (variable, parameter, bytes) in [
        ("MALLOC_MMAP_THRESHOLD_", libc::M_MMAP_THRESHOLD, 512 << 10),
        ("MALLOC_TRIM_THRESHOLD_", libc::M_TRIM_THRESHOLD, 1 << 20),
    ] {
        if std::env::var_os(variable).is_none() {
            // SAFETY: `mallopt` takes two integers, and no other thread has started yet.
            unsafe { libc::mallopt(parameter, bytes) };
        }
    }
}
