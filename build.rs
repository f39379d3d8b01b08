//! Has the linker put the agent's functions next to each other in a release build.
//!
//! The kernel maps code in blocks of 64 KiB or more. Left among the other commands' functions, the
//! agent's make nearly all of the binary resident. `benches/order_code.py` writes the list.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=code-order.ld");
    let setting = |name| env::var(name).unwrap_or_default();
    let flags = setting("CARGO_ENCODED_RUSTFLAGS");
    let is_linker_chosen = !setting("RUSTC_LINKER").is_empty()
        || ["linker", "-fuse-ld", "-ld-path"]
            .iter()
            .any(|flag| flags.contains(flag));
    // Only there does Rust link with lld anyway. GNU ld takes over ten minutes with the script.
    let is_lld_usual =
        setting("TARGET") == "x86_64-unknown-linux-gnu" && setting("HOST") == setting("TARGET");
    if setting("PROFILE") == "release"
        && is_lld_usual
        && !is_linker_chosen
        && let Some(lld) = folder_of_lld(&setting("RUSTC"))
    {
        let script = format!("-T{}/code-order.ld", setting("CARGO_MANIFEST_DIR"));
        for flag in [&format!("-B{}", lld.display()), "-fuse-ld=lld", &script] {
            println!("cargo::rustc-link-arg-bins={flag}");
        }
    }
}

/// A distribution's compiler may come without it.
fn folder_of_lld(rustc: &str) -> Option<PathBuf> {
    let printed = Command::new(rustc)
        .arg("--print=target-libdir")
        .output()
        .ok()?;
    let libraries = Path::new(str::from_utf8(&printed.stdout).ok()?.trim());
    let folder = libraries.parent()?.join("bin/gcc-ld");
    folder.join("ld.lld").exists().then_some(folder)
}
