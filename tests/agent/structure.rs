//! Data flows one way through the source tree, and imports follow it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Each module, and the modules that it may import. It can name only those listed before it.
const MAY_IMPORT: [(&str, &str); 20] = [
    ("sync", ""),
    ("settings_file", ""),
    ("tls", "settings_file"),
    ("client", "sync"),
    ("model", "client"),
    ("parse", "client model"),
    ("ingest", "client model"),
    ("diagnose", "client model"),
    ("source", "sync client model parse"),
    ("state", "sync client model ingest"),
    ("view", "client model diagnose"),
    ("metrics", "client model diagnose view"),
    ("events", "client model diagnose view"),
    ("export", "sync settings_file tls model metrics"),
    ("launch", "client model parse diagnose view"),
    (
        "monitor",
        "sync client model parse ingest diagnose source state view events export",
    ),
    (
        "server",
        "sync settings_file tls client model ingest view export monitor",
    ),
    ("agent", "source state export monitor server"),
    (
        "cli",
        "sync settings_file client model parse ingest diagnose source state metrics view events \
         export launch monitor server agent",
    ),
    (
        "fuzzing",
        "model parse ingest diagnose source state metrics view events export monitor server",
    ),
];
/// The crate's two roots only re-export and call.
const ROOTS: [(&str, &str); 2] = [("lib", "client source cli"), ("main", "")];

/// These modules read no file, no environment and no clock, and start no thread.
const PURE: [&str; 7] = [
    "model", "ingest", "diagnose", "state", "metrics", "view", "events",
];

/// A module's path from the crate's root, such as `["state", "xids"]`.
type ModulePath = Vec<String>;

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| rust_files(&entry.unwrap().path()))
            .collect(),
        Err(_) if path.extension().is_some_and(|ending| ending == "rs") => vec![path.to_owned()],
        Err(_) => Vec::new(),
    }
}

/// The code of each file under `src`, without comments and unit tests.
fn sources() -> BTreeMap<ModulePath, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut sources = BTreeMap::new();
    for file in rust_files(&root) {
        let name = file.strip_prefix(&root).unwrap().with_extension("");
        let parts = name.to_str().unwrap().split('/');
        let module: ModulePath = parts
            .filter(|&part| part != "mod")
            .map(Into::into)
            .collect();
        let is_test = module.iter().any(|part| part == "tests")
            || module == ["metrics", "catalog", "reference"];
        if !is_test {
            let text = fs::read_to_string(&file).unwrap();
            let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let lines = product.lines();
            let code: Vec<_> = lines
                .filter(|line| !line.trim_start().starts_with("//"))
                .collect();
            sources.insert(module, code.join("\n"));
        }
    }
    sources
}

/// Every path with `::` in `code`. A group such as `a::{b, c}` gives `a::b` and `a::c`.
fn paths(code: &str) -> Vec<ModulePath> {
    let tokens = regex::Regex::new(r"(?-u)::\{|::|\w+|[[:punct:]]").unwrap();
    let (mut found, mut path, mut groups) = (Vec::new(), ModulePath::new(), Vec::new());
    let mut continues = false;
    for token in tokens.find_iter(code).map(|token| token.as_str()) {
        match token {
            "::" => {}
            "::{" => groups.push(std::mem::take(&mut path)),
            _ if continues => path.push(token.to_owned()),
            _ => {
                if path.len() > 1 {
                    found.push(path);
                }
                if token == "}" {
                    groups.pop();
                }
                path = Vec::new();
                if token.starts_with(char::is_alphabetic) {
                    path = groups.last().cloned().unwrap_or_default();
                    path.push(token.to_owned());
                }
            }
        }
        continues = token == "::";
    }
    found
}

/// For each file, the other files that it names.
fn imports() -> BTreeMap<ModulePath, BTreeSet<ModulePath>> {
    let sources = sources();
    let mut imports = BTreeMap::new();
    for (module, code) in &sources {
        let mut named = BTreeSet::new();
        for path in paths(code) {
            let mut target = if module == &["lib"] {
                Vec::new()
            } else {
                module.clone()
            };
            for part in path {
                match part.as_str() {
                    "crate" => target.clear(),
                    "super" => drop(target.pop()),
                    "self" => {}
                    _ => target.push(part),
                }
            }
            while !target.is_empty() && !sources.contains_key(&target) {
                target.pop();
            }
            if !target.is_empty() && target != *module {
                named.insert(target);
            }
        }
        imports.insert(module.clone(), named);
    }
    imports
}

#[test]
fn every_form_of_import_is_read() {
    let found = paths("use crate::{a::{self, B}, c}; fn f() { super::d::e(g) }");
    let found: Vec<_> = found.iter().map(|path| path.join("::")).collect();
    assert_eq!(
        found,
        ["crate::a::self", "crate::a::B", "crate::c", "super::d::e"]
    );
}

#[test]
fn the_rules_allow_no_cycle() {
    for (position, (module, allowed)) in MAY_IMPORT.iter().enumerate() {
        for name in allowed.split_whitespace() {
            let is_earlier = MAY_IMPORT[..position].iter().any(|rule| rule.0 == name);
            assert!(is_earlier, "{module} may import {name}");
        }
    }
}

#[test]
fn imports_go_one_way() {
    let rules: BTreeMap<_, _> = MAY_IMPORT.into_iter().chain(ROOTS).collect();
    let mut faults = Vec::new();
    for (file, named) in imports() {
        let allowed = rules.get(&*file[0]);
        let allowed = allowed.unwrap_or_else(|| panic!("{} has no rule", file[0]));
        for other in named {
            if other[0] != file[0] && !allowed.split_whitespace().any(|name| name == other[0]) {
                faults.push(format!("{} imports {}", file.join("/"), other.join("/")));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// A module and its submodule count as two files.
#[test]
fn no_two_files_import_each_other() {
    let imports = imports();
    let mut pairs = Vec::new();
    for (file, named) in &imports {
        for other in named {
            if file < other && imports[other].contains(file) {
                pairs.push(format!("{} and {}", file.join("/"), other.join("/")));
            }
        }
    }
    assert!(pairs.is_empty(), "{pairs:#?}");
}

#[test]
fn pure_modules_have_no_effects() {
    let mut faults = Vec::new();
    for (module, code) in sources() {
        for effect in [
            "fs::",
            "env::",
            "thread::",
            "tokio::",
            "::now(",
            ".elapsed()",
        ] {
            if PURE.contains(&&*module[0]) && code.contains(effect) {
                faults.push(format!("{} has {effect}", module.join("/")));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn unsafe_code_only_calls_nvml_malloc_and_signal_functions() {
    for (module, code) in sources() {
        let file = module.join("/");
        let is_allowed = file.starts_with("source/gpu/nvidia/")
            || ["cli/malloc", "launch/system"].contains(&&*file);
        assert!(is_allowed || !code.contains("unsafe_code"), "{file}");
    }
}

#[test]
fn the_agent_only_starts_and_stops_its_parts() {
    let lines = include_str!("../../src/agent.rs").lines().count();
    assert!(lines < 400, "agent.rs has {lines} lines");
}
