//! `/v1/status`: the sums of every core's counts.

use axum::Json;
use axum::extract::State;
use serde_json::{Map, Value, json};

use super::{Problem, Shards};
use crate::mesh::Core;
use crate::message::Origin;
use crate::shard::{Command, CoreStatus};

pub(super) async fn get(State(shards): State<Shards>) -> Result<Json<Value>, Problem> {
    let mut cores = Vec::new();
    for core in Core::all(shards.control.cores()) {
        cores.push(shards.ask(core, Command::Status).await?);
    }
    let streams = shards.ask(Core(0), Command::ListStreams).await?;
    let sum = |count: &dyn Fn(&CoreStatus) -> u64| cores.iter().map(count).sum::<u64>();
    let by_protocol = |count: &dyn Fn(&CoreStatus, usize) -> u64| -> Map<_, _> {
        let entry = |protocol: Origin| {
            (protocol.name().into(), sum(&|core| count(core, protocol as usize)).into())
        };
        Origin::ALL.into_iter().map(entry).collect()
    };
    let syncs: hdrhistogram::Histogram<u64> =
        cores.iter().map(|core| core.sync_micros.clone()).sum();
    Ok(Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "uptime_seconds": shards.started.elapsed().as_secs(),
        "cores": cores.len(),
        "connections": by_protocol(&|core, protocol| core.connections[protocol] as u64),
        "subscriptions": sum(&|core| core.subscriptions as u64),
        "retained": sum(&|core| core.retained as u64),
        "sessions": {
            "stored": sum(&|core| core.sessions.0 as u64),
            "offline": sum(&|core| core.sessions.1 as u64),
        },
        "messages": {
            "queued": sum(&|core| core.queued as u64),
            "received": by_protocol(&|core, protocol| core.counters.received[protocol]),
            "delivered": sum(&|core| core.counters.delivered),
            "dropped": sum(&|core| core.counters.dropped),
            "overflowed": sum(&|core| core.counters.overflowed),
            "refused": sum(&|core| core.counters.refused),
            "fields_omitted": sum(&|core| core.counters.omitted),
        },
        "storage": {
            "available": cores.iter().all(|core| core.is_disk_available),
            "streams": streams.len(),
            "partitions": streams.iter().map(|stream| stream.definition.partitions).sum::<u32>(),
            "damaged_partitions": sum(&|core| core.damaged_partitions as u64),
            "bytes": sum(&|core| core.stored_bytes),
            "syncs": syncs.len(),
            "sync_p50_microseconds": syncs.value_at_quantile(0.5),
            "sync_p99_microseconds": syncs.value_at_quantile(0.99),
        },
    })))
}
