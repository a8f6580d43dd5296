//! `tercet doctor`. A blocked io_uring is in `interop/test_startup.py`.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// Its exit status, and its findings by the names of their checks.
fn examine(data_dir: &Path, limits: &str, flags: &[&str]) -> (Option<i32>, Value) {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{limits} && exec \"$@\""), "sh", env!("CARGO_BIN_EXE_tercet")]);
    let output = command
        .args(["doctor", "--json", "--data-dir"])
        .arg(data_dir)
        .args(flags)
        .output()
        .unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let findings = report["findings"].as_array().unwrap().iter().map(|finding| {
        assert_eq!(finding["verdict"] == "ok", finding["fix"].is_null(), "{finding}");
        (finding["check"].as_str().unwrap(), finding.clone())
    });
    (output.status.code(), findings.collect())
}

#[test]
fn short_limits_are_warned_of_with_their_fix_and_nothing_is_left_behind() {
    let directory = TempDir::new().unwrap();
    let (data, limits) = (directory.path().join("new/data"), "ulimit -n 1000 && ulimit -l 4096");
    let (status, found) = examine(&data, limits, &["--cores=1", "--max-connections=500"]);
    assert_eq!(status, Some(0), "{found}");
    for check in ["settings", "kernel", "io_uring", "open files", "locked memory", "data directory"]
    {
        assert_eq!(found[check]["verdict"], "ok", "{found}");
    }
    assert!(found["sync time"]["found"].as_str().unwrap().starts_with("median "));

    let (status, found) = examine(&data, limits, &["--cores=16"]);
    assert_eq!(status, Some(0), "{found}");
    assert!(found["open files"]["fix"].as_str().unwrap().contains("LimitNOFILE"));
    assert!(found["locked memory"]["fix"].as_str().unwrap().contains("need 8.0 MiB"));
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
}

#[test]
fn what_would_stop_a_start_is_a_failure() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("file");
    fs::write(&file, "").unwrap();
    let (status, found) = examine(&file.join("data"), "true", &["--mqtt=tls://0"]);
    assert_eq!(status, Some(1));
    assert_eq!(found["data directory"]["verdict"], "failure");
    assert!(found["settings"]["fix"].as_str().unwrap().contains("tls_certificate"));
}
