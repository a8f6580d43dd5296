//! The two plots of a comparison.

use super::chart::{Axis, Chart, Line};
use super::series::{Point, Series};
use crate::units::{grouped, time};

const PERCENTILES: [&str; 7] = ["0", "90", "99", "99.9", "99.99", "99.999", "99.9999"];
/// Points of a curve for each nine of its percentile.
const STEPS_PER_NINE: f64 = 24.0;

fn subtitle(all: &[Series]) -> String {
    let first = &all[0].workload;
    if all.iter().all(|series| series.workload == *first) {
        first.to_string()
    } else {
        String::new()
    }
}

/// A logarithmic axis that covers `values`, themselves logarithms, with round ticks.
fn log_ticks(
    values: impl Iterator<Item = f64> + Clone,
    label: fn(f64) -> String,
) -> Vec<(f64, String)> {
    let low = values.clone().reduce(f64::min).unwrap_or(1.0);
    let high = values.reduce(f64::max).unwrap_or(3.0);
    let steps: &[f64] = if high - low < 3.0 { &[1.0, 2.0, 5.0] } else { &[1.0] };
    let decades = low.floor() as i32 - 1..=high.ceil() as i32 + 1;
    let round: Vec<_> =
        decades.flat_map(|n| steps.iter().map(move |step| step * 10f64.powi(n))).collect();
    let first = round.iter().rposition(|value| value.log10() < low).unwrap_or(0);
    let last = round.iter().position(|value| value.log10() > high).unwrap_or(round.len() - 1);
    round[first..=last].iter().map(|&value| (value.log10(), label(value))).collect()
}

fn scaled(value: f64, units: [&str; 3]) -> String {
    let (divisor, unit) = match value {
        ..1e3 => (1.0, units[0]),
        ..1e6 => (1e3, units[1]),
        _ => (1e6, units[2]),
    };
    format!("{}{unit}", (value / divisor * 1e3).round() / 1e3)
}

fn places(lines: &[Line]) -> impl Iterator<Item = (f64, f64)> + Clone {
    lines
        .iter()
        .flat_map(|line| line.path.iter().copied().chain(line.marks.iter().map(|mark| mark.0)))
}

fn latency_axis(title: &'static str, lines: &[Line]) -> Axis {
    let label = |micros| scaled(micros, [" µs", " ms", " s"]);
    Axis { title, ticks: log_ticks(places(lines).map(|(_, y)| y), label) }
}

fn log_latency(point: &Point, quantile: f64) -> Option<f64> {
    point.latency_us(quantile).map(|micros| micros.max(1e-3).log10())
}

/// Across, each nine of the percentile has the same room. A curve ends where its samples do.
pub fn by_percentile(all: &[Series]) -> String {
    let is_one_pace = all.iter().all(|series| series.headline().rate == all[0].headline().rate);
    let line = |series: &Series| {
        let point = series.headline();
        let nines = (point.latency.len().max(1) as f64).log10().min((PERCENTILES.len() - 1) as f64);
        let across =
            (0..=(nines * STEPS_PER_NINE) as u32).map(|step| f64::from(step) / STEPS_PER_NINE);
        let path = across.filter_map(|x| Some((x, log_latency(point, 1.0 - 10f64.powf(-x))?)));
        let pace = if is_one_pace { String::new() } else { format!(" ({})", point.pace()) };
        Line { name: format!("{}{pace}", series.name), path: path.collect(), marks: Vec::new() }
    };
    let lines: Vec<_> = all.iter().map(line).collect();
    let nines = places(&lines).map(|(x, _)| x).fold(2.0, f64::max).ceil() as usize;
    let ticks = (0..=nines).map(|at| (at as f64, format!("{}%", PERCENTILES[at]))).collect();
    let pace = is_one_pace.then(|| all[0].headline().pace());
    let about = [Some(subtitle(all)).filter(|text| !text.is_empty()), pace];
    let subtitle = about.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let (x, y) = (Axis { title: "percentile", ticks }, latency_axis("latency", &lines));
    Chart { title: "Latency by percentile", subtitle, x, y, lines }.svg()
}

/// A line joins a series' fixed rates. Flat out is a point apart, since the window sets its latency.
pub fn by_throughput(all: &[Series]) -> String {
    let line = |series: &Series| {
        let mut line = Line { name: series.name.clone(), ..Line::default() };
        for point in &series.points {
            let rate = point.median(|run| Some(run.messages_per_second).filter(|&rate| rate > 0.0));
            let Some((rate, p99)) = rate.zip(log_latency(point, 0.99)) else { continue };
            let place = (rate.log10(), p99);
            line.path.extend(point.rate.map(|_| place));
            let (rate, p99, pace) = (grouped(rate as u64), time(10f64.powf(p99)), point.pace());
            line.marks
                .push((place, format!("{}, {pace}: {rate} a second, p99 {p99}", series.name)));
        }
        line
    };
    let lines: Vec<_> = all.iter().map(line).collect();
    let ticks = log_ticks(places(&lines).map(|(x, _)| x), |rate| scaled(rate, ["", "k", "M"]));
    let (x, y) = (Axis { title: "messages a second", ticks }, latency_axis("p99", &lines));
    Chart { title: "Latency against throughput", subtitle: subtitle(all), x, y, lines }.svg()
}
