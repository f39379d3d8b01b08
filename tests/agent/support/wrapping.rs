//! Running one of the tests' commands under another program.

use std::fs;
use std::process::Command;

/// `inner` as the last words of another program's command.
pub fn under(program: &str, arguments: &[&str], inner: &Command) -> Command {
    let mut command = Command::new(program);
    command
        .args(arguments)
        .arg(inner.get_program())
        .args(inner.get_args());
    copy_env(inner, &mut command);
    command
}

/// Sets and removes in `to` the variables that `from` sets and removes.
pub fn copy_env(from: &Command, to: &mut Command) {
    for (name, value) in from.get_envs() {
        match value {
            Some(value) => to.env(name, value),
            None => to.env_remove(name),
        };
    }
}

/// The dynamic loader that this test runs under, such as `/lib64/ld-linux-x86-64.so.2`.
pub fn loader() -> String {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let mut words = maps.split_whitespace();
    words.find(|word| word.contains("/ld-")).unwrap().to_owned()
}
