//! The repository's own rules: imports point down, protocols are apart, and `unsafe` is confined.

use std::fs;
use std::path::{Path, PathBuf};

/// From the top. A module may name only those in later rows.
const LAYERS: &[&[&str]] = &[
    &["broker", "data"],
    &["admin"],
    &["authority"],
    &["client"],
    &["runtime"],
    &["shard"],
    &["protocol"],
    &["engine"],
    &["log"],
    &["codec"],
    &["batch"],
    &["mesh", "config"],
    &["auth"],
    &["message"],
    &["buffer", "time", "qos"],
];
const PROTOCOLS: [&str; 3] = ["mqtt", "kafka", "amqp"];

/// Each source file's path within `src`, and its code without comments.
fn sources() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut found, mut left) = (Vec::new(), vec![root.clone()]);
    while let Some(path) = left.pop() {
        if path.is_dir() {
            left.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let code: Vec<_> =
                text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
            found.push((path.strip_prefix(&root).unwrap().with_extension(""), code.join("\n")));
        }
    }
    assert!(found.len() > 50);
    found
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
}

/// The first name of each path that follows `prefix`, within braces too.
fn named_after<'a>(code: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    code.split(prefix).skip(1).flat_map(|rest| {
        let group = rest
            .strip_prefix('{')
            .map(|group| group.split_once('}').unwrap().0.split(',').collect());
        group
            .unwrap_or_else(|| vec![rest])
            .into_iter()
            .filter_map(|path| words(path.trim_start()).next())
    })
}

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&module))
}

fn module(path: &Path, depth: usize) -> &str {
    path.iter().nth(depth).map_or("", |name| name.to_str().unwrap())
}

#[test]
fn imports_point_down() {
    for (path, code) in sources() {
        let own = module(&path, 0);
        if ["lib", "main", "cli"].contains(&own) {
            continue;
        }
        assert!(layer(own).is_some(), "{own} is in no layer");
        for used in named_after(&code, "crate::").filter(|used| *used != own) {
            assert!(layer(used) > layer(own), "{path:?} uses {used}");
        }
    }
}

#[test]
fn no_protocol_knows_another_and_the_engine_knows_none() {
    for (path, code) in sources() {
        let is_banned = |used: &str| match module(&path, 0) {
            "protocol" | "codec" if module(&path, 1) != "mod" => {
                PROTOCOLS.contains(&used) && used != module(&path, 1)
            }
            "engine" | "log" => used == "codec",
            _ => false,
        };
        for prefix in ["crate::", "protocol::", "codec::", "super::"] {
            assert_eq!(
                named_after(&code, prefix).find(|used| is_banned(used)),
                None,
                "in {path:?}"
            );
        }
    }
}

#[test]
fn only_the_runtime_is_unsafe() {
    for (path, code) in sources().iter().filter(|(path, _)| module(path, 0) != "runtime") {
        assert!(!words(code).any(|word| word == "unsafe" || word == "unsafe_code"), "in {path:?}");
    }
}

#[test]
fn a_shard_does_no_io_and_reads_no_clock() {
    let is_pure = |path: &Path| layer(module(path, 0)) >= layer("shard");
    for (path, code) in sources().iter().filter(|(path, _)| is_pure(path)) {
        for banned in [
            "std::fs",
            "std::thread",
            "TcpStream",
            "SystemTime",
            "time::Instant::now",
            "libc::",
            "Mutex",
        ] {
            assert!(!code.contains(banned), "{path:?} uses {banned}");
        }
    }
}
