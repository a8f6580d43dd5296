//! `tercet status`: a running broker's counts.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::Value;

use super::Failure;
use super::api::Api;
use super::terminal::write_json_line;

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    api: Api,
}

impl Status {
    pub fn run(self) -> Result<(), Failure> {
        let (status, mut out) = (self.api.get("/v1/status")?, io::stdout().lock());
        if self.api.json {
            return Ok(write_json_line(&status, &mut out)?);
        }
        let [messages, sessions, storage] =
            ["messages", "sessions", "storage"].map(|part| &status[part]);
        let by_protocol = |counts: &Value| {
            format!("{} MQTT, {} Kafka, {} AMQP", counts["mqtt"], counts["kafka"], counts["amqp"])
        };
        let uptime = Duration::from_secs(status["uptime_seconds"].as_u64().unwrap_or(0));
        let stored = storage["bytes"].as_f64().unwrap_or(0.0) / f64::from(1 << 20);
        let disk = if storage["available"] == true { "taking messages" } else { "FULL OR FAILING" };
        let (p50, p99) = (&storage["sync_p50_microseconds"], &storage["sync_p99_microseconds"]);
        let rows = [
            ("version", status["version"].as_str().unwrap_or_default().to_owned()),
            ("up", humantime::format_duration(uptime).to_string()),
            ("cores", status["cores"].to_string()),
            ("connections", by_protocol(&status["connections"])),
            ("subscriptions", status["subscriptions"].to_string()),
            ("retained", status["retained"].to_string()),
            ("sessions", format!("{} stored, {} offline", sessions["stored"], sessions["offline"])),
            ("queued", messages["queued"].to_string()),
            ("received", by_protocol(&messages["received"])),
            ("delivered", messages["delivered"].to_string()),
            ("dropped", with_reasons(&messages["dropped"], &messages["dropped_by_reason"])),
            ("refused", with_reasons(&messages["refused"], &messages["refused_by_reason"])),
            ("streams", storage["streams"].to_string()),
            (
                "partitions",
                format!("{}, {} damaged", storage["partitions"], storage["damaged_partitions"]),
            ),
            ("disk", format!("{stored:.1} MiB stored, {disk}")),
            ("syncs", format!("{}, p50 {p50} µs, p99 {p99} µs", storage["syncs"])),
        ];
        Ok(rows.iter().try_for_each(|(name, value)| writeln!(out, "{name:<14} {value}"))?)
    }
}

fn with_reasons(total: &Value, reasons: &Value) -> String {
    let reasons = reasons.as_object().into_iter().flatten().filter(|(_, count)| **count != 0);
    let parts = reasons.map(|(reason, count)| format!("{count} {}", reason.replace('_', " ")));
    match Vec::from_iter(parts).join(", ") {
        parts if parts.is_empty() => total.to_string(),
        parts => format!("{total}: {parts}"),
    }
}
