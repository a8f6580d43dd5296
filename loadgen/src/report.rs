//! What a load came to, as a row of a table or as JSON.

use std::time::Duration;

use serde::Serialize;

use crate::ledger::{Faults, Ledger, Totals};
use crate::load::{Load, Shape};

#[derive(Debug, Serialize)]
pub struct Report {
    pub load: Load,
    pub passed: bool,
    /// From the first publish to the last delivery or acknowledgement.
    seconds: f64,
    #[serde(flatten)]
    totals: Totals,
    /// Of deliveries or, with no subscribers, of publishes.
    messages_per_second: f64,
    payload_bytes_per_second: f64,
    latency_us: Option<Latency>,
    pub faults: Faults,
}

#[derive(Debug, Serialize)]
struct Latency {
    p50: f64,
    p90: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl Report {
    pub fn new(load: Load, ledger: &Ledger, elapsed: Duration) -> Self {
        let (totals, faults, seconds) = (ledger.totals, ledger.faults(), elapsed.as_secs_f64());
        let messages = if load.subscribers == 0 { totals.sent } else { totals.delivered };
        let messages_per_second = messages as f64 / seconds.max(1e-9);
        let at = |quantile| ledger.latency.value_at_quantile(quantile) as f64 / 1e3;
        let latency_us = (!ledger.latency.is_empty()).then(|| Latency {
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p999: at(0.999),
            max: at(1.0),
        });
        Self {
            passed: faults == Faults::default(),
            seconds,
            totals,
            messages_per_second,
            payload_bytes_per_second: messages_per_second * load.size as f64,
            latency_us,
            faults,
            load,
        }
    }

    pub fn row(&self) -> String {
        let times = match self.latency_us {
            Some(Latency { p50, p90, p99, p999, max }) => [p50, p90, p99, p999, max].map(time),
            None => ["-"; 5].map(String::from),
        };
        let figures = [
            grouped(self.totals.sent),
            grouped(self.messages_per_second as u64),
            format!("{:.1}", self.payload_bytes_per_second / 1e6),
        ];
        line(&self.load.route(), &figures, &times, &self.faults.to_string())
    }
}

/// What the loads have in common, and the names of the columns.
pub fn heading(load: &Load) -> String {
    let Load { publishers, subscribers, size, qos, .. } = load;
    let shape = match load.shape {
        Shape::Pairs => "Pairs",
        Shape::FanOut => "Fan-out",
        Shape::FanIn => "Fan-in",
    };
    let (pace, since) = match load.rate {
        Some(rate) => (format!("{} a second", grouped(rate.into())), "when a message was due"),
        None => ("flat out".into(), "sending"),
    };
    let (rate, until) = match subscribers {
        0 => ("sent/s", "its acknowledgement"),
        _ => ("delivered/s", "delivery"),
    };
    let columns =
        line("route", &["sent", rate, "MB/s"], &["p50", "p90", "p99", "p99.9", "max"], "check");
    format!(
        "{shape}, {publishers} publishing and {subscribers} subscribing, {size} B, QoS {qos}, \
         {pace}.\nLatency is from {since} to {until}.\n\n{columns}"
    )
}

fn line<T: AsRef<str>>(route: &str, figures: &[T; 3], times: &[T; 5], check: &str) -> String {
    let [sent, rate, bytes] = figures.each_ref().map(T::as_ref);
    let times: String = times.iter().map(|time| format!("{:>10}", time.as_ref())).collect();
    format!("{route:<14}{sent:>12}{rate:>13}{bytes:>8}{times}  {check}")
}

fn time(micros: f64) -> String {
    match micros {
        ..1e3 => format!("{micros:.0} µs"),
        ..1e5 => format!("{:.2} ms", micros / 1e3),
        ..1e6 => format!("{:.0} ms", micros / 1e3),
        _ => format!("{:.2} s", micros / 1e6),
    }
}

fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
