//! Saved runs, gathered by label and load, and then by rate.

use std::fmt;
use std::path::PathBuf;

use hdrhistogram::Histogram;
use serde::Deserialize;

use crate::Result;
use crate::endpoint::Protocol;
use crate::load::{Shape, route};
use crate::machine::Machine;
use crate::report::{BrokerCost, Step};
use crate::saved::Saved;
use crate::table::{pace, workload};
use crate::units::printable;

/// What is read of a saved report.
#[derive(Deserialize)]
pub struct Run {
    label: Option<String>,
    pub machine: Machine,
    load: SavedLoad,
    pub passed: bool,
    pub messages_per_second: f64,
    pub payload_bytes_per_second: f64,
    pub load_was_limit: bool,
    pub broker: Option<BrokerCost>,
    pub sweep: Option<Step>,
}

#[derive(Deserialize)]
struct SavedLoad {
    rate: Option<u32>,
    #[serde(flatten)]
    workload: Workload,
}

/// The settings that make two runs the same work.
#[derive(Clone, PartialEq, Deserialize)]
pub struct Workload {
    from: End,
    to: End,
    pub shape: Shape,
    publishers: usize,
    subscribers: usize,
    size: usize,
    qos: u8,
    durable: bool,
    subscribe_after: bool,
}

#[derive(Clone, PartialEq, Deserialize)]
struct End {
    protocol: Protocol,
}

impl Workload {
    fn route(&self) -> String {
        route(self.from.protocol, self.to.protocol, self.shape, self.subscribers)
    }

    fn clients(&self) -> String {
        let text = workload(self.shape, [self.publishers, self.subscribers], self.size, self.qos);
        let note = |applies, note| if applies { note } else { "" };
        text + note(self.durable, ", durable") + note(self.subscribe_after, ", read back")
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.clients(), self.route())
    }
}

/// The rounds of a series at one rate.
pub struct Point {
    pub rate: Option<u32>,
    pub runs: Vec<Run>,
    /// Of all of them together.
    pub latency: Histogram<u64>,
}

impl Point {
    pub fn median(&self, figure: impl Fn(&Run) -> Option<f64>) -> Option<f64> {
        let mut figures: Vec<_> = self.runs.iter().filter_map(figure).collect();
        figures.sort_by(f64::total_cmp);
        let (low, high) = (figures.len().checked_sub(1)? / 2, figures.len() / 2);
        Some(figures[low].midpoint(figures[high]))
    }

    pub fn latency_us(&self, quantile: f64) -> Option<f64> {
        (!self.latency.is_empty()).then(|| self.latency.value_at_quantile(quantile) as f64 / 1e3)
    }

    pub fn pace(&self) -> String {
        pace(self.rate)
    }

    pub fn is_best_of_sweep(&self) -> bool {
        self.runs.iter().any(|run| run.sweep.is_some_and(|step| step.is_best))
    }
}

pub struct Series {
    /// Its label, and what sets it apart from others with that label.
    pub name: String,
    pub label: String,
    pub workload: Workload,
    /// In rising order of rate, with flat out last.
    pub points: Vec<Point>,
    headline: usize,
}

impl Series {
    /// The point that stands for the series in the table and by percentile.
    pub fn headline(&self) -> &Point {
        &self.points[self.headline]
    }

    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.points.iter().flat_map(|point| &point.runs)
    }

    pub fn is_sweep_without_answer(&self) -> bool {
        self.runs().all(|run| run.sweep.is_some_and(|step| !step.is_within))
    }

    fn add(&mut self, run: Run, latency: Histogram<u64>) -> Result<()> {
        let (rate, order) = (run.load.rate, |rate: Option<u32>| (rate.is_none(), rate));
        match self.points.binary_search_by_key(&order(rate), |point| order(point.rate)) {
            Ok(at) => {
                self.points[at].runs.push(run);
                self.points[at].latency.add(latency)?;
            }
            Err(at) => self.points.insert(at, Point { rate, runs: vec![run], latency }),
        }
        Ok(())
    }

    /// A sweep's answer, and of several the middle one. Otherwise the highest rate that all of
    /// `rivals` were run at, or failing that its own highest.
    fn choose_headline(&self, rivals: &[&Self]) -> usize {
        let places = 0..self.points.len();
        let answers: Vec<_> =
            places.clone().filter(|&at| self.points[at].is_best_of_sweep()).collect();
        if let Some(last) = answers.len().checked_sub(1) {
            return answers[last / 2];
        }
        let has = |series: &Self, rate| series.points.iter().any(|point| point.rate == rate);
        let is_shared = |&at: &usize| rivals.iter().all(|rival| has(rival, self.points[at].rate));
        places.clone().rfind(is_shared).unwrap_or(places.end - 1)
    }
}

pub fn read(paths: &[PathBuf]) -> Result<Vec<Series>> {
    let mut all: Vec<Series> = Vec::new();
    for saved in paths.iter().map(|path| Saved::at(path)) {
        let runs = saved.read::<Run>()?;
        if runs.is_empty() {
            return Err(format!("{} holds no run", saved.name()).into());
        }
        for (run, latency) in runs {
            let label = printable(&run.label.clone().unwrap_or_else(|| saved.name()));
            let workload = run.load.workload.clone();
            let known = all.iter().position(|it| it.label == label && it.workload == workload);
            let at = known.unwrap_or_else(|| {
                all.push(Series {
                    name: label.clone(),
                    label,
                    workload,
                    points: Vec::new(),
                    headline: 0,
                });
                all.len() - 1
            });
            all[at].add(run, latency)?;
        }
    }
    for at in 0..all.len() {
        let own = &all[at];
        let rivals: Vec<_> = all.iter().filter(|it| it.workload == own.workload).collect();
        let mut name = own.label.clone();
        for part in [Workload::route, Workload::clients] {
            let differs = |it: &Series| part(&it.workload) != part(&own.workload);
            if all.iter().any(|it| it.label == own.label && differs(it)) {
                name += &format!(", {}", part(&own.workload));
            }
        }
        (all[at].headline, all[at].name) = (own.choose_headline(&rivals), name);
    }
    Ok(all)
}

/// The series that did the same work, in the order that they were given.
pub fn by_workload(all: &[Series]) -> Vec<Vec<&Series>> {
    let mut groups: Vec<Vec<&Series>> = Vec::new();
    for series in all {
        match groups.iter_mut().find(|group| group[0].workload == series.workload) {
            Some(group) => group.push(series),
            None => groups.push(vec![series]),
        }
    }
    groups
}
