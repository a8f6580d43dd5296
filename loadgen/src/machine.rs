//! The machine that the load generator runs on, for whoever reads a saved run later.

use std::fs;

use serde::{Deserialize, Serialize};

use crate::process::kib_field;

/// What cannot be found out is empty, or zero.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub cpu: String,
    pub cpus: usize,
    /// Those that the load generator may run on, such as `0-3,8`.
    pub load_cpus: String,
    pub memory_bytes: u64,
    pub kernel: String,
    pub architecture: String,
}

impl Machine {
    pub fn this() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let field = |text: &str, name: &str| {
            let line = text.lines().find(|line| line.starts_with(name));
            line.and_then(|line| line.split_once(':')).map_or("", |(_, value)| value.trim()).into()
        };
        let cpus = read("/proc/cpuinfo");
        Self {
            cpu: field(&cpus, "model name"),
            cpus: cpus.lines().filter(|line| line.starts_with("processor")).count(),
            load_cpus: field(&read("/proc/self/status"), "Cpus_allowed_list"),
            memory_bytes: kib_field(&read("/proc/meminfo"), "MemTotal").unwrap_or(0),
            kernel: read("/proc/sys/kernel/osrelease").trim().into(),
            architecture: std::env::consts::ARCH.into(),
        }
    }
}
