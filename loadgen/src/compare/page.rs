//! A comparison as one HTML page that needs no other file.

use super::chart::escape;
use super::metric::{METRICS, check, side_by_side};
use super::series::{Series, by_workload};
use crate::units::printable;

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Runs compared</title>
<style>
:root { color-scheme: light dark; --rule: light-dark(#d1d9e0, #30363d) }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem;
  color: light-dark(#1f2328, #f0f6fc); background: light-dark(#fff, #0d1117) }
h2 { font-size: 1.15rem; margin-top: 2rem }
svg { display: block; max-width: 100%; height: auto; margin: 1.5rem 0 }
.table { overflow-x: auto }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; text-align: right; border-bottom: 1px solid var(--rule) }
td { white-space: nowrap }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
</style>
<h1>Runs compared</h1>
"#;

pub fn page(all: &[Series], plots: &[String]) -> String {
    let mut html = String::from(HEAD);
    for group in by_workload(all) {
        html += &format!("<h2>{}</h2>\n", escape(&group[0].workload.to_string()));
        html += &table(&side_by_side(&group));
    }
    html += "<p>Where a series has several runs at one pace, latency is of all of them together, \
             and each other figure is their median. Changes are from the first column.</p>\n";
    html += &plots.concat();
    if all.iter().any(|series| series.points.len() > 1) {
        html += "<h2>At each pace</h2>\n";
        html += &table(&every_point(all));
    }
    html + "<h2>Where the load ran</h2>\n" + &table(&machines(all)) + "</html>\n"
}

fn table(rows: &[Vec<String>]) -> String {
    let row = |(at, cells): (usize, &Vec<String>)| {
        let tag = if at == 0 { "th" } else { "td" };
        let cells = cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", escape(cell)));
        format!("<tr>{}</tr>\n", cells.collect::<String>())
    };
    let rows: String = rows.iter().enumerate().map(row).collect();
    format!("<div class=\"table\"><table>\n{rows}</table></div>\n")
}

fn every_point(all: &[Series]) -> Vec<Vec<String>> {
    let points =
        all.iter().flat_map(|series| series.points.iter().map(move |point| (series, point)));
    let metrics = METRICS.iter().filter(|it| points.clone().any(|(s, p)| it.text(s, p).is_some()));
    let metrics: Vec<_> = metrics.collect();
    let names = ["series", "pace"].into_iter().chain(metrics.iter().map(|it| it.name));
    let mut rows = vec![names.chain(["check"]).map(String::from).collect()];
    for (series, point) in points {
        let mut row = vec![series.name.clone(), point.pace()];
        row.extend(metrics.iter().map(|it| it.text(series, point).unwrap_or_else(|| "-".into())));
        row.push(check(point).into());
        rows.push(row);
    }
    rows
}

fn machines(all: &[Series]) -> Vec<Vec<String>> {
    let names = ["series", "processor", "CPUs", "the load's CPUs", "memory", "kernel"];
    let mut rows = vec![names.map(String::from).to_vec()];
    for series in all {
        for machine in series.runs().map(|run| &run.machine) {
            let row = vec![
                series.label.clone(),
                printable(&format!("{} ({})", machine.cpu, machine.architecture)),
                machine.cpus.to_string(),
                printable(&machine.load_cpus),
                format!("{:.1} GiB", machine.memory_bytes as f64 / f64::from(1 << 30)),
                printable(&machine.kernel),
            ];
            if !rows.contains(&row) {
                rows.push(row);
            }
        }
    }
    rows
}
