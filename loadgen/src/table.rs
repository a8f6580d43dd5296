//! Reports as text, a row at a time.

use crate::load::{Load, Shape};
use crate::report::{BrokerCost, Latency, Report};
use crate::units::{bytes, grouped, percent, time};

/// Who does what, as a phrase.
pub fn workload(
    shape: Shape,
    [publishers, subscribers]: [usize; 2],
    size: usize,
    qos: u8,
) -> String {
    let name = shape.to_string();
    let name = name[..1].to_uppercase() + &name[1..];
    match shape {
        Shape::Idle => format!("{name}, {} connections", grouped(subscribers as u64)),
        Shape::Churn => format!("{name}, {} connections at a time", grouped(subscribers as u64)),
        _ => format!(
            "{name}, {publishers} publishing and {subscribers} subscribing, {}, QoS {qos}",
            bytes(size as f64)
        ),
    }
}

pub fn pace(rate: Option<u32>) -> String {
    rate.map_or("flat out".into(), |rate| format!("{} a second", grouped(rate.into())))
}

/// What the loads have in common, and the names of the columns.
pub fn heading(load: &Load, is_sweep: bool) -> String {
    let what = workload(load.shape, [load.publishers, load.subscribers], load.size, load.qos);
    let since = match load.shape {
        _ if load.rate.is_some() || is_sweep => "when it was due",
        Shape::Churn => "connecting",
        _ => "sending",
    };
    let (rate, until) = match load.shape {
        Shape::Idle => return format!("{what}.\n"),
        Shape::Churn => ("connected/s", "the client is ready"),
        Shape::RequestReply => ("replies/s", "the reply"),
        _ if load.subscribers == 0 => ("sent/s", "the acknowledgement"),
        _ => ("delivered/s", "delivery"),
    };
    let timed = match load.subscribe_after {
        true => "Only reading back is measured.".into(),
        false => format!("Latency is from {since} to {until}."),
    };
    let (pace, first) =
        if is_sweep { ("in a sweep".into(), "offered/s") } else { (pace(load.rate), "route") };
    let columns =
        line(first, &["sent", rate, "MB/s"], &["p50", "p90", "p99", "p99.9", "max"], "check");
    format!("{what}, {pace}.\n{timed}\n\n{columns}")
}

/// A load's figures, and under them what else there is to say of it.
pub fn rows(report: &Report) -> String {
    let mut rows = vec![figures(report)];
    rows.extend(report.broker.as_ref().map(|cost| broker(cost, report.load.shape)));
    if report.load_was_limit {
        let busy = percent(report.load_busy_share);
        rows.push(format!(
            "  the load generator was the limit: one of its threads was {busy} busy"
        ));
    }
    rows.join("\n")
}

fn figures(report: &Report) -> String {
    let (route, check) = (report.load.route(), report.faults.to_string());
    if report.load.shape == Shape::Idle {
        return format!("{route:<16}held for {}  {check}", time(report.seconds * 1e6));
    }
    let times = match report.latency_us {
        Some(Latency { p50, p90, p99, p999, max }) => [p50, p90, p99, p999, max].map(time),
        None => ["-"; 5].map(String::from),
    };
    let figures = [
        grouped(report.totals.sent),
        grouped(report.messages_per_second as u64),
        format!("{:.1}", report.payload_bytes_per_second / 1e6),
    ];
    match (report.sweep, report.load.rate) {
        (Some(step), Some(rate)) => {
            let check = if report.passed && !step.is_within { "too slow" } else { &check };
            line(&grouped(rate.into()), &figures, &times, check)
        }
        _ => line(&route, &figures, &times, &check),
    }
}

fn broker(cost: &BrokerCost, shape: Shape) -> String {
    let each = if shape.has_messages() { "message" } else { "connection" };
    let parts = [
        cost.cpu_ns_per_message.map(|ns| format!("{} of CPU a {each}", time(ns / 1e3))),
        cost.bytes_per_connection.map(|count| format!("{} a connection", bytes(count))),
        Some(format!("{} of a core", percent(cost.cpu_share))),
        Some(format!("{} resident", bytes(cost.resident_bytes as f64))),
        Some(format!("{} at most", bytes(cost.peak_resident_bytes as f64))),
    ];
    format!("  broker: {}", parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

fn line<T: AsRef<str>>(first: &str, figures: &[T; 3], times: &[T; 5], check: &str) -> String {
    let [sent, rate, bytes] = figures.each_ref().map(T::as_ref);
    let times: String = times.iter().map(|time| format!("{:>10}", time.as_ref())).collect();
    format!("{first:<16}{sent:>12}{rate:>13}{bytes:>8}{times}  {check}")
}
