//! What a load came to. Its JSON is this, field for field.

use std::time::UNIX_EPOCH;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::ledger::{Faults, Intervals, Totals};
use crate::load::{Load, Shape};
use crate::machine::Machine;
use crate::run::{Measurement, Outcome};

/// A thread that is busy for more of the time than this keeps the broker waiting.
const SATURATED: f64 = 0.9;

#[derive(Serialize)]
pub struct Report {
    pub label: Option<String>,
    /// Of the load generator.
    version: &'static str,
    machine: Machine,
    pub load: Load,
    pub passed: bool,
    /// When the measurement began, in seconds since the Unix epoch.
    pub started_at: f64,
    /// From then to the last delivery or acknowledgement.
    pub seconds: f64,
    /// Of the whole run, with its warm-up.
    #[serde(flatten)]
    pub totals: Totals,
    /// Within `seconds`: deliveries or, with no subscribers, publishes or connections.
    measured_messages: u64,
    pub messages_per_second: f64,
    pub payload_bytes_per_second: f64,
    pub latency_us: Option<Latency>,
    pub faults: Faults,
    pub load_was_limit: bool,
    load_cpu_share: f64,
    pub load_busy_share: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker: Option<BrokerCost>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sweep: Option<Step>,
    #[serde(skip)]
    pub latencies: Intervals,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Latency {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

impl Latency {
    fn of(nanoseconds: &Histogram<u64>) -> Option<Self> {
        let at = |quantile| nanoseconds.value_at_quantile(quantile) as f64 / 1e3;
        let [p50, p90, p99, p999, max] = [0.5, 0.9, 0.99, 0.999, 1.0].map(at);
        (!nanoseconds.is_empty()).then_some(Self { p50, p90, p99, p999, max })
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct BrokerCost {
    pub cpu_ns_per_message: Option<f64>,
    pub cpu_seconds: f64,
    /// Of one core.
    pub cpu_share: f64,
    pub resident_bytes: u64,
    pub peak_resident_bytes: u64,
    /// How much the resident memory grew, which is negative if it shrank.
    pub bytes_per_message: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_per_connection: Option<f64>,
}

impl BrokerCost {
    fn of(load: &Load, measurement: &Measurement) -> Option<Self> {
        let (usage, messages) = (measurement.broker.as_ref()?, measurement.messages);
        let each = |amount: f64| (messages > 0).then(|| amount / messages as f64);
        let growth = |from: u64| usage.resident as f64 - from as f64;
        let at_rest = measurement.resident_at_rest.filter(|_| load.shape == Shape::Idle);
        Some(Self {
            cpu_ns_per_message: each(usage.cpu.as_nanos() as f64),
            cpu_seconds: usage.cpu.as_secs_f64(),
            cpu_share: usage.cpu.div_duration_f64(usage.elapsed),
            resident_bytes: usage.resident,
            peak_resident_bytes: usage.peak_resident,
            bytes_per_message: each(growth(usage.first_resident)),
            bytes_per_connection: at_rest.map(|from| growth(from) / load.subscribers as f64),
        })
    }
}

/// A load's place in a sweep.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Step {
    pub p99_limit_us: f64,
    /// It kept the rate and the limit, and lost nothing.
    pub is_within: bool,
    pub is_best: bool,
}

impl Report {
    pub fn new(load: Load, label: Option<String>, outcome: Outcome) -> Self {
        let Outcome { totals, faults, latencies, effort, measurement } = outcome;
        let seconds = measurement.elapsed.as_secs_f64();
        let messages_per_second = measurement.messages as f64 / seconds.max(1e-9);
        let size = if load.shape.has_messages() { load.size } else { 0 };
        // A thread that spins has all of its CPU whatever it does.
        let busy = if load.spin { effort.busy } else { effort.busy.max(effort.cpu) };
        let started = measurement.started.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            label,
            version: env!("CARGO_PKG_VERSION"),
            machine: Machine::this(),
            passed: faults == Faults::default(),
            started_at: started.as_secs_f64(),
            seconds,
            totals,
            measured_messages: measurement.messages,
            messages_per_second,
            payload_bytes_per_second: messages_per_second * size as f64,
            latency_us: Latency::of(&latencies.total()),
            faults,
            load_was_limit: busy > SATURATED,
            load_cpu_share: effort.cpu,
            load_busy_share: busy,
            broker: BrokerCost::of(&load, &measurement),
            sweep: None,
            latencies,
            load,
        }
    }

    /// Losing messages at a rate that is too high is what a sweep is there to find.
    pub fn is_failure(&self) -> bool {
        let excused = Faults { lost: 0, unacknowledged: 0, ..self.faults };
        (if self.sweep.is_some() { excused } else { self.faults }) != Faults::default()
    }
}
