//! `/metrics`: the broker's figures for Prometheus, gathered afresh for each scrape.
//!
//! No label holds a client id or a topic. Those that hold a name are bounded by [`MOST_NAMED`].

mod page;

use std::fs;

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use self::page::{Page, by, only};
use super::streams::{Partitions, Size};
use super::survey::{Load, Survey};
use super::{Problem, Shards};
use crate::engine::{Loss, QueueFigures, QueueKind};
use crate::message::Origin;
use crate::shard::CoreStatus;

/// Of streams, of queues, and of pairs of a group and a stream: the first so many by name.
const MOST_NAMED: usize = 1000;
const LONGEST_NAME: usize = 255;

pub(super) async fn get(shards: Shards) -> Result<impl IntoResponse, Problem> {
    let (survey, page) = (Survey::take(&shards).await?, &mut Page::default());
    page.gauge(
        "build_info",
        "The broker's version.",
        by("version", [(env!("CARGO_PKG_VERSION"), 1)]),
    );
    page.gauge("uptime_seconds", "Time since the start.", only(shards.started.elapsed().as_secs()));
    process(page);
    cores(page, &survey);
    clients(page, &survey);
    messages(page, &survey);
    memory(page, &survey);
    storage(page, &survey);
    let partitions = Partitions::survey(&shards).await?;
    let omitted = [
        ("stream", streams(page, &partitions)),
        ("group", groups(page, &shards, &partitions).await?),
        ("queue", queues(page, &shards).await?),
    ];
    let omitted = by("kind", omitted.map(|(kind, count)| (kind, count as u64)));
    page.gauge("metrics_omitted", "Streams, groups and queues that have no series here.", omitted);
    let text = std::mem::take(page).into_text();
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

fn process(page: &mut Page) {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kib = resident.and_then(|text| text.split_whitespace().next()?.parse::<u64>().ok());
    let samples = kib.into_iter().flat_map(|kib| only(kib << 10));
    page.gauge("resident_memory_bytes", "Memory that the whole process holds.", samples);
}

fn cores(page: &mut Page, survey: &Survey) {
    let each = |value: fn(&CoreStatus, &Load) -> f64| {
        let cores = survey.cores.iter().enumerate();
        cores.map(move |(core, it)| (vec![("core", core.to_string())], value(&it.0, &it.1)))
    };
    page.counter(
        "core_cpu_seconds",
        "CPU time of each core's thread.",
        each(|_, load| load.cpu.as_secs_f64()),
    );
    page.gauge(
        "core_delay_seconds",
        "How long this scrape waited for each core.",
        each(|_, load| load.delay.as_secs_f64()),
    );
    page.gauge(
        "core_connections",
        "Open connections of each core.",
        each(|core, _| core.connections.iter().sum::<usize>() as f64),
    );
    page.counter(
        "core_messages",
        "Messages that each core has received or delivered.",
        each(|core, _| {
            (core.counters.received.iter().sum::<u64>() + core.counters.delivered) as f64
        }),
    );
}

fn clients(page: &mut Page, survey: &Survey) {
    let open = Origin::ALL.map(|it| (it.name(), survey.sum(|core| core.connections[it as usize])));
    let offline = survey.sum(|core| core.sessions.1);
    let sessions = [("online", survey.sum(|core| core.sessions.0) - offline), ("offline", offline)];
    let sum = |count: fn(&CoreStatus) -> usize| only(survey.sum(count));
    page.gauge("connections", "Open connections.", by("protocol", open));
    page.counter("connections_accepted", "Sockets accepted.", sum(|core| core.sockets as usize));
    page.counter("connections_ended", "Connections ended.", by("reason", survey.ends.iter()));
    page.gauge("sessions", "Stored MQTT sessions.", by("state", sessions));
    page.gauge("subscriptions", "Subscriptions to topics.", sum(|core| core.subscriptions));
    page.counter("received_bytes", "Bytes from clients.", sum(|core| core.bytes_received as usize));
    page.counter("sent_bytes", "Bytes to clients.", sum(|core| core.bytes_sent as usize));
}

fn messages(page: &mut Page, survey: &Survey) {
    let counters = &survey.counters;
    let received = Origin::ALL.map(|it| (it.name(), counters.received[it as usize]));
    let (lost, refused) =
        (Loss::ALL.map(|why| (why.name(), counters.lost(why))), &counters.refused);
    let (queued, retained) = (survey.sum(|core| core.queued), survey.sum(|core| core.retained));
    page.counter("messages_received", "Messages from publishers.", by("protocol", received));
    page.counter("messages_delivered", "Deliveries over MQTT and AMQP.", only(counters.delivered));
    page.counter(
        "messages_dropped",
        "Messages that a destination went without.",
        by("reason", lost),
    );
    page.counter(
        "messages_refused",
        "Messages refused to publishers.",
        by("reason", refused.iter()),
    );
    page.counter(
        "fields_omitted",
        "Fields that a protocol could not carry.",
        only(counters.omitted),
    );
    page.gauge(
        "messages_queued",
        "Messages in queues, sessions and shared subscriptions.",
        only(queued),
    );
    page.gauge("messages_retained", "Retained messages.", only(retained));
}

fn memory(page: &mut Page, survey: &Survey) {
    let parts = [
        ("buffers", survey.sum(|core| core.memory.buffers)),
        ("state", survey.sum(|core| core.memory.state)),
        ("connections", survey.sum(|core| core.memory.connections)),
    ];
    page.gauge(
        "memory_bytes",
        "What counts toward the budget, as last added up.",
        by("part", parts),
    );
}

fn storage(page: &mut Page, survey: &Survey) {
    let (stored, damaged) =
        (survey.sum(|core| core.stored_bytes as usize), survey.sum(|core| core.damaged_partitions));
    let is_available = survey.is_disk_available().into();
    page.gauge("disk_available", "0 while the disk is full or failing.", only(is_available));
    page.gauge("stored_bytes", "Bytes of stored messages.", only(stored));
    page.gauge("damaged_partitions", "Partitions and spools that need a repair.", only(damaged));
    let seconds = |bound: Option<u64>| bound.map_or(f64::INFINITY, |micros| micros as f64 / 1e6);
    let buckets = survey.sync_buckets().into_iter().map(|(bound, count)| (seconds(bound), count));
    let sum = survey.syncs.mean() * survey.syncs.len() as f64 / 1e6;
    page.histogram("sync_seconds", "Time to write and sync one commit.", sum, buckets.collect());
}

/// Returns how many it leaves out, as the next two do.
fn streams(page: &mut Page, all: &Partitions) -> usize {
    let streams = all.streams();
    let named = streams.iter().take(MOST_NAMED);
    let sizes: Vec<_> = named.map(|stream| (stream.name(), all.size_of(stream))).collect();
    let each = |value: fn(&Size) -> u64| by("stream", sizes.iter().map(|it| (it.0, value(&it.1))));
    page.counter("stream_appended", "Offsets that a stream has given out.", each(|it| it.appended));
    page.gauge("stream_records", "Offsets that a stream holds.", each(|it| it.records));
    page.gauge("stream_bytes", "Bytes that a stream holds.", each(|it| it.bytes));
    streams.len() - sizes.len()
}

async fn groups(page: &mut Page, shards: &Shards, all: &Partitions) -> Result<usize, Problem> {
    let groups = shards.list_groups().await?;
    let (mut members, mut lags) = (Vec::new(), Vec::new());
    for (name, summary) in groups.iter().filter(|it| it.0.len() <= LONGEST_NAME).take(MOST_NAMED) {
        let own = shards.lag_by_stream(name, all).await?;
        if lags.len() + own.len() <= MOST_NAMED {
            members.push((name, summary.members as u64));
            let labels = |stream| vec![("group", name.clone()), ("stream", stream)];
            lags.extend(own.into_iter().map(|(stream, lag)| (labels(stream), lag as f64)));
        }
    }
    let omitted = groups.len() - members.len();
    page.gauge("group_members", "Members of a consumer group.", by("group", members));
    page.gauge("group_lag", "Offsets of a stream that a group has yet to commit.", lags);
    Ok(omitted)
}

async fn queues(page: &mut Page, shards: &Shards) -> Result<usize, Problem> {
    let mut queues = shards.list_queues().await?;
    // Each has a name that is never used again.
    queues.retain(|(listing, _)| listing.spec.kind != QueueKind::Temporary);
    let count = queues.len();
    queues.retain(|(listing, _)| listing.spec.is_durable() && listing.name.len() <= LONGEST_NAME);
    queues.truncate(MOST_NAMED);
    let each = |value: fn(&QueueFigures) -> usize| {
        by("queue", queues.iter().map(|(listing, figures)| (&listing.name, value(figures) as u64)))
    };
    page.gauge("queue_waiting", "Messages that wait for a consumer.", each(|it| it.waiting));
    page.gauge(
        "queue_unacknowledged",
        "Messages that consumers have.",
        each(|it| it.unacknowledged),
    );
    page.gauge("queue_dead_letters_held", "Dead letters that have not moved.", each(|it| it.dying));
    page.gauge("queue_bytes", "Bytes that count toward a queue's limit.", each(|it| it.bytes));
    page.gauge("queue_consumers", "Consumers of a queue.", each(|it| it.consumers));
    page.gauge("queue_refusing", "1 while a queue refuses.", each(|it| it.is_refusing.into()));
    let events = queues.iter().flat_map(|(listing, QueueFigures { totals, .. })| {
        let labels = |event: &str| vec![("queue", listing.name.clone()), ("event", event.into())];
        [
            ("received", totals.received),
            ("accepted", totals.accepted),
            ("redelivered", totals.redelivered),
            ("dead_lettered", totals.dead_lettered),
            ("expired", totals.expired),
            ("dropped", totals.dropped),
        ]
        .map(|(event, count)| (labels(event), count as f64))
    });
    page.counter("queue_messages", "What has become of a queue's messages.", events);
    Ok(count - queues.len())
}
