//! `compare`, on a real run and on copies of it whose figures are changed.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Embedded, assert_ends, report, reports, stdout_of};

struct Runs {
    directory: TempDir,
    original: Value,
}

impl Runs {
    fn new() -> Self {
        let (broker, directory) = (Embedded::start(), TempDir::new().unwrap());
        let (url, pid, path) = (broker.url("mqtt"), std::process::id(), directory.path().display());
        let line = format!("--from {url} --rate 2000 --count 200 --broker-pid {pid}");
        let mut original = report(&format!("{line} --save {path}/original"));
        original["messages_per_second"] = 1000.into();
        original["broker"]["cpu_ns_per_message"] = 500.into();
        Self { directory, original }
    }

    fn path(&self, name: &str) -> String {
        self.directory.path().join(name).display().to_string()
    }

    /// Saves a copy with other values at some JSON pointers.
    fn copy(&self, name: &str, changes: &[(&str, Value)]) -> String {
        let (path, mut report) = (self.path(name), self.original.clone());
        for (pointer, value) in changes {
            *report.pointer_mut(pointer).unwrap() = value.clone();
        }
        fs::write(format!("{path}.json"), Value::from(vec![report]).to_string()).unwrap();
        fs::copy(self.path("original.hlog"), format!("{path}.hlog")).unwrap();
        path
    }
}

#[test]
fn rounds_with_one_label_are_one_column_with_their_median() {
    let runs = Runs::new();
    let round = |rate: u32| {
        let changes = [("/label", "new".into()), ("/messages_per_second", rate.into())];
        runs.copy(&rate.to_string(), &changes)
    };
    let rounds = [9000, 1200, 1100].map(round).join(" ");
    let table = stdout_of(&format!("compare {}.json {rounds}", runs.copy("old", &[])));
    let rows: Vec<_> =
        table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for row in ["old new", "runs 1 3", "messages a second 1,000 1,200 (+20.0%)"] {
        assert!(rows.iter().any(|found| found == row), "{row} in {table}");
    }
}

#[test]
fn a_regression_beyond_the_limit_fails() {
    let runs = Runs::new();
    let old = runs.copy("old", &[]);
    let against = |pointer, value: Value| {
        format!("compare {old} {} --max-regression 10", runs.copy("new", &[(pointer, value)]))
    };
    let (rate, cpu) = ("/messages_per_second", "/broker/cpu_ns_per_message");
    for (pointer, value) in [(rate, 910), (rate, 5000), (cpu, 545), (cpu, 100)] {
        stdout_of(&against(pointer, value.into()));
    }
    assert_ends(&against(rate, 890.into()), 1, "11.0% worse than old in messages a second");
    assert_ends(&against(cpu, 600.into()), 1, "20.0% worse than old in broker CPU");
    assert_ends(&against("/passed", false.into()), 1, "new failed its check");
    assert_ends(&against("/load/size", 64.into()), 2, "nothing to be compared with");
    assert_ends(&against("/label", "old".into()), 2, "nothing to be compared with");
    assert_ends(&against("/load/rate", 7.into()), 2, "no figure at the same pace");
}

#[test]
fn latency_from_the_log_is_guarded_too() {
    let (runs, broker) = (Runs::new(), Embedded::with(|it| it.set("max_message_rate", "10")));
    let (old, new) = (runs.copy("old", &[]), runs.copy("new", &[]));
    let line = format!("--from {} --publishers 1 --rate 2000 --count 50", broker.url("mqtt"));
    report(&format!("{line} --save {}", runs.path("throttled")));
    fs::copy(runs.path("throttled.hlog"), format!("{new}.hlog")).unwrap();
    assert_ends(&format!("compare {old} {new} --max-regression 10"), 1, "in p99");
    stdout_of(&format!("compare {new} {old} --max-regression 10"));
}

#[test]
fn plots_have_a_line_for_each_series_and_labels_stay_text() {
    let runs = Runs::new();
    let label = ("/label", Value::from("<script>&\u{1b}[2J"));
    let faster =
        [label.clone(), ("/load/rate", 4000.into()), ("/messages_per_second", 4000.into())];
    let all = [runs.copy("a", &[]), runs.copy("b", &[label]), runs.copy("c", &faster)].join(" ");
    let table = stdout_of(&format!("compare {all} --plots {}", runs.path("plots")));
    assert!(table.contains("<script>") && !table.contains('\u{1b}'), "{table}");
    let read = |name| fs::read_to_string(runs.path(&format!("plots/{name}"))).unwrap();
    let (by_percentile, by_throughput) =
        (read("latency-by-percentile.svg"), read("latency-by-throughput.svg"));
    // The legend has a line for each series too.
    assert_eq!(by_percentile.matches("class=\"line\"").count(), 2 + 2);
    assert_eq!(by_throughput.matches("class=\"line\"").count(), 1 + 2);
    assert_eq!(by_throughput.matches("<circle").count(), 3);
    let page = read("index.html");
    assert!(page.contains(&by_percentile) && page.contains(&by_throughput));
    assert!(page.contains("&lt;script&gt;&amp;"));
    for banned in ["<script", "\u{1b}", "NaN", "src=", "href="] {
        assert!(!page.contains(banned), "{banned}");
    }
}

#[test]
fn each_load_of_a_saved_tour_keeps_its_own_latencies() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("tour").display().to_string();
    let saved = reports(&format!("--shape churn --count 30 --save {path}"));
    let log = fs::read_to_string(format!("{path}.hlog")).unwrap();
    assert!((0..saved.len()).all(|place| log.contains(&format!("\nTag={place},"))), "{log}");
    let table = stdout_of(&format!("compare {path}"));
    assert_eq!(table.lines().filter(|row| row.starts_with("p50")).count(), saved.len(), "{table}");
}

#[test]
fn a_file_that_is_not_a_saved_run_is_named() {
    let runs = Runs::new();
    assert_ends(&format!("compare {}", runs.path("missing")), 2, "missing.json");
    let path = runs.copy("bad", &[]);
    for log in ["not a log\n", "0.0,1.0,1.0,HISTFAAA\n"] {
        fs::write(format!("{path}.hlog"), log).unwrap();
        assert_ends(&format!("compare {path}"), 2, "bad.hlog");
    }
    fs::write(format!("{path}.json"), "[{}]").unwrap();
    assert_ends(&format!("compare {path}"), 2, "bad.json");
}
