//! `/v1/status`, the sums of every core's counts, and the two health checks.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::survey::{Load, Survey};
use super::{Problem, Shards};
use crate::engine::Loss;
use crate::mesh::Core;
use crate::message::Origin;
use crate::shard::{Command, CoreStatus};

/// A broker whose cores take longer than this to answer is taken to hang.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

pub(super) async fn get(shards: Shards) -> Result<Json<Value>, Problem> {
    let survey = Survey::take(&shards).await?;
    let streams = shards.ask(Core(0), Command::ListStreams).await?;
    let Survey { counters, syncs, .. } = &survey;
    let by_protocol = |count: &dyn Fn(usize) -> u64| {
        Value::from_iter(Origin::ALL.map(|protocol| (protocol.name(), count(protocol as usize))))
    };
    Ok(Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "uptime_seconds": shards.started.elapsed().as_secs(),
        "cores": survey.cores.len(),
        "load": Value::from_iter(survey.cores.iter().map(load)),
        "connections": by_protocol(&|protocol| survey.sum(|core| core.connections[protocol])),
        "bytes_received": survey.sum(|core| core.bytes_received as usize),
        "bytes_sent": survey.sum(|core| core.bytes_sent as usize),
        "subscriptions": survey.sum(|core| core.subscriptions),
        "retained": survey.sum(|core| core.retained),
        "sessions": {
            "stored": survey.sum(|core| core.sessions.0),
            "offline": survey.sum(|core| core.sessions.1),
        },
        "messages": {
            "queued": survey.sum(|core| core.queued),
            "received": by_protocol(&|protocol| counters.received[protocol]),
            "delivered": counters.delivered,
            "dropped": counters.dropped(),
            "dropped_by_reason": Value::from_iter(Loss::ALL.map(|why| (why.name(), counters.lost(why)))),
            "refused": counters.refused.total(),
            "refused_by_reason": Value::from_iter(counters.refused.iter()),
            "fields_omitted": counters.omitted,
        },
        "storage": {
            "available": survey.is_disk_available(),
            "streams": streams.len(),
            "partitions": streams.iter().map(|stream| stream.definition.partitions).sum::<u32>(),
            "damaged_partitions": survey.sum(|core| core.damaged_partitions),
            "bytes": survey.sum(|core| core.stored_bytes as usize),
            "syncs": syncs.len(),
            "sync_p50_microseconds": syncs.value_at_quantile(0.5),
            "sync_p99_microseconds": syncs.value_at_quantile(0.99),
            "sync_buckets": survey.sync_buckets(),
        },
    })))
}

fn load((core, load): &(CoreStatus, Load)) -> Value {
    json!({
        "cpu_microseconds": load.cpu.as_micros() as u64,
        "delay_microseconds": load.delay.as_micros() as u64,
        "connections": core.connections.iter().sum::<usize>(),
        "received": core.counters.received.iter().sum::<u64>(),
        "delivered": core.counters.delivered,
    })
}

fn unwell(reason: &str) -> Problem {
    Problem(StatusCode::SERVICE_UNAVAILABLE, reason.into())
}

async fn examine(shards: &Shards) -> Result<Survey, Problem> {
    let answered = tokio::time::timeout(ANSWER_WITHIN, Survey::take(shards)).await;
    answered.map_err(|_| unwell("a core does not answer"))?
}

pub(super) async fn health(shards: Shards) -> Result<Json<Value>, Problem> {
    examine(&shards).await.map(|_| Json(json!({ "status": "alive" })))
}

pub(super) async fn readiness(shards: Shards) -> Result<Json<Value>, Problem> {
    let survey = examine(&shards).await?;
    if survey.cores.iter().any(|(core, _)| core.is_stopping) {
        Err(unwell("the broker is stopping"))
    } else if !survey.is_disk_available() {
        Err(unwell("the disk is full or failing"))
    } else {
        Ok(Json(json!({ "status": "ready" })))
    }
}
