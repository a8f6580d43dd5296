//! `compare`: saved runs side by side, as a table, as plots, and as a check for regressions.

mod chart;
mod metric;
mod page;
mod plots;
mod series;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use metric::{METRICS, side_by_side};
use series::Series;

use crate::Result;
use crate::saved::{create_directory, write_file};

#[derive(clap::Args)]
pub struct Compare {
    /// What --save wrote: PATH or PATH.json. Runs that share a label form one series
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<PathBuf>,
    /// Write latency-by-percentile.svg, latency-by-throughput.svg and index.html there
    #[arg(long, value_name = "DIR")]
    plots: Option<PathBuf>,
    /// Exit with 1 if a series is worse by more than this than the first with the same load
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    max_regression: Option<f64>,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    number.filter(|n| n.is_finite() && *n >= 0.0).ok_or("expected a number from 0, such as 10")
}

impl Compare {
    /// Returns the regressions.
    pub fn run(&self) -> Result<Vec<String>> {
        let series = series::read(&self.runs)?;
        write!(io::stdout(), "{}", text(&series))?;
        if let Some(directory) = &self.plots {
            draw(&series, directory)?;
        }
        self.max_regression.map_or(Ok(Vec::new()), |limit| regressions(&series, limit))
    }
}

fn text(series: &[Series]) -> String {
    let mut text = String::new();
    for group in series::by_workload(series) {
        let rows = side_by_side(&group);
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<_> = (0..=group.len()).filter_map(width).collect();
        text += &format!("{}{}\n\n", if text.is_empty() { "" } else { "\n" }, group[0].workload);
        for row in &rows {
            text += &format!("{:<1$}", row[0], widths[0]);
            text.extend(
                row.iter().zip(&widths).skip(1).map(|(cell, width)| format!("   {cell:>width$}")),
            );
            text.push('\n');
        }
    }
    text
}

fn draw(series: &[Series], directory: &Path) -> Result<()> {
    create_directory(directory)?;
    let plots = [plots::by_percentile(series), plots::by_throughput(series)];
    write_file(&directory.join("latency-by-percentile.svg"), &plots[0])?;
    write_file(&directory.join("latency-by-throughput.svg"), &plots[1])?;
    write_file(&directory.join("index.html"), page::page(series, &plots))
}

/// A check that has nothing to compare is an error, since it could never fail.
fn regressions(series: &[Series], limit: f64) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for group in series::by_workload(series) {
        let (base, name) = (group[0], &group[0].name);
        if group.len() == 1 {
            return Err(format!("{name} has nothing to be compared with: that takes another run of the same load, with another label").into());
        }
        for other in &group[1..] {
            let failed = other.runs().any(|run| !run.passed && run.sweep.is_none());
            found.extend(failed.then(|| format!("{} failed its check", other.name)));
            if other.is_sweep_without_answer() {
                found.push(format!("{} kept its limit on p99 at no rate", other.name));
                continue;
            }
            let changes = METRICS.iter().filter_map(|it| Some((it, it.worsening(base, other)?)));
            let changes: Vec<_> = changes.collect();
            if changes.is_empty() && !failed {
                return Err(
                    format!("{name} and {} have no figure at the same pace", other.name).into()
                );
            }
            for (metric, worse) in changes.into_iter().filter(|(_, worse)| *worse > limit) {
                found.push(format!(
                    "{} is {worse:.1}% worse than {name} in {}",
                    other.name, metric.name
                ));
            }
        }
    }
    Ok(found)
}
