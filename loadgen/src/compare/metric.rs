//! The figures that series are compared by.

use super::series::{Point, Series};
use crate::load::Shape;
use crate::units::{bytes, grouped, time};

/// When a change in a figure is a regression.
#[derive(Clone, Copy)]
enum Guard {
    /// A fall, flat out or between the answers of two sweeps.
    Throughput,
    /// A rise at the same fixed rate. Flat out, latency only mirrors throughput.
    Latency,
    /// A rise at the same pace.
    Cost,
    Never,
}

pub struct Metric {
    pub name: &'static str,
    of: fn(&Point) -> Option<f64>,
    show: fn(f64) -> String,
    guard: Guard,
}

const fn latency(name: &'static str, of: fn(&Point) -> Option<f64>, guard: Guard) -> Metric {
    Metric { name, of, show: time, guard }
}

pub const METRICS: [Metric; 10] = [
    Metric {
        name: "messages a second",
        of: |point| point.median(|run| Some(run.messages_per_second)),
        show: |rate| grouped(rate.round() as u64),
        guard: Guard::Throughput,
    },
    Metric {
        name: "MB a second",
        of: |point| point.median(|run| Some(run.payload_bytes_per_second).filter(|&n| n > 0.0)),
        show: |rate| format!("{:.1}", rate / 1e6),
        guard: Guard::Never,
    },
    latency("p50", |point| point.latency_us(0.5), Guard::Latency),
    latency("p90", |point| point.latency_us(0.9), Guard::Never),
    latency("p99", |point| point.latency_us(0.99), Guard::Latency),
    latency("p99.9", |point| point.latency_us(0.999), Guard::Never),
    latency("max", |point| point.latency_us(1.0), Guard::Never),
    Metric {
        name: "broker CPU a message",
        of: |point| point.median(|run| run.broker?.cpu_ns_per_message),
        show: |nanoseconds| time(nanoseconds / 1e3),
        guard: Guard::Cost,
    },
    Metric {
        name: "broker memory a connection",
        of: |point| point.median(|run| run.broker?.bytes_per_connection),
        show: bytes,
        guard: Guard::Cost,
    },
    Metric {
        name: "broker memory at most",
        of: |point| point.median(|run| Some(run.broker?.peak_resident_bytes as f64)),
        show: bytes,
        guard: Guard::Never,
    },
];

impl Metric {
    fn at(&self, series: &Series, point: &Point) -> Option<f64> {
        let is_void =
            series.workload.shape == Shape::Idle && matches!(self.guard, Guard::Throughput);
        (self.of)(point).filter(|_| !is_void)
    }

    /// In percent.
    fn change(&self, base: &Series, other: &Series) -> Option<f64> {
        let from = self.at(base, base.headline()).filter(|&figure| figure > 0.0)?;
        Some((self.at(other, other.headline())? / from - 1.0) * 100.0)
    }

    /// By how many percent `other` is worse, if this figure can tell.
    pub fn worsening(&self, base: &Series, other: &Series) -> Option<f64> {
        let (from, to, change) = (base.headline(), other.headline(), self.change(base, other)?);
        let are_answers = from.is_best_of_sweep() && to.is_best_of_sweep();
        let is_same_pace = from.rate == to.rate;
        match self.guard {
            Guard::Throughput if is_same_pace || are_answers => Some(-change),
            Guard::Latency if is_same_pace && from.rate.is_some() && !are_answers => Some(change),
            Guard::Cost if is_same_pace => Some(change),
            _ => None,
        }
    }

    pub fn text(&self, series: &Series, point: &Point) -> Option<String> {
        self.at(series, point).map(self.show)
    }
}

pub fn check(point: &Point) -> &'static str {
    match &point.runs {
        runs if runs.iter().any(|run| !run.passed) => "FAILED",
        runs if runs.iter().any(|run| run.sweep.is_some_and(|step| !step.is_within)) => "too slow",
        runs if runs.iter().any(|run| run.load_was_limit) => "ok, load was the limit",
        _ => "ok",
    }
}

/// A table with a column for each series, and changes from the first.
pub fn side_by_side(group: &[&Series]) -> Vec<Vec<String>> {
    let row = |name: &str, cell: &dyn Fn(&Series) -> String| -> Vec<String> {
        [name.into()].into_iter().chain(group.iter().map(|series| cell(series))).collect()
    };
    let mut rows = vec![row("", &|series| series.label.clone())];
    if group[0].workload.shape != Shape::Idle {
        rows.push(row("pace", &|series| series.headline().pace()));
    }
    rows.push(row("runs", &|series| series.headline().runs.len().to_string()));
    for metric in &METRICS {
        if group.iter().all(|series| metric.at(series, series.headline()).is_none()) {
            continue;
        }
        rows.push(row(metric.name, &|series| {
            let figure = metric.text(series, series.headline()).unwrap_or_else(|| "-".into());
            match metric.change(group[0], series).filter(|_| !std::ptr::eq(group[0], series)) {
                Some(change @ ..100.0) => format!("{figure} ({change:+.1}%)"),
                Some(change) => format!("{figure} (x{:.1})", change / 100.0 + 1.0),
                None => figure,
            }
        }));
    }
    rows.push(row("check", &|series| check(series.headline()).into()));
    rows
}
