//! Under `ld.so [OPTIONS] vramscope`, `/proc/self/exe` is the dynamic loader. A child then needs
//! the same options, such as `--library-path`, and the program's file.

use std::ffi::{OsStr, OsString};
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::{env, fs};

use rustix::fs::{Mode, OFlags};

/// The loader's options and the program. Empty if the kernel started the program itself.
///
/// The program is named by a descriptor that stays open and that children inherit, so an upgrade
/// may replace or remove its file.
pub(super) fn arguments() -> Vec<OsString> {
    // The kernel keeps the whole command line. The loader hides its own part from `args_os`.
    let command_line = fs::read("/proc/self/cmdline").unwrap_or_default();
    let words = command_line.strip_suffix(b"\0").unwrap_or_default();
    let words = words.split(|&byte| byte == 0).map(OsStr::from_bytes);
    let hidden = words.clone().count().saturating_sub(env::args_os().len());
    let mut arguments: Vec<_> = words.skip(1).take(hidden).map(OsString::from).collect();
    if let Some(program) = arguments.last_mut()
        && let Ok(file) = rustix::fs::open(&*program, OFlags::RDONLY, Mode::empty())
    {
        *program = format!("/proc/self/fd/{}", file.into_raw_fd()).into();
    }
    arguments
}
