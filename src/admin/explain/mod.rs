//! `/v1/explain`: where a message would go, and what its consumers would see. Nothing is sent.
//!
//! The message is encoded as its publisher's client would send it, routed by every core, and encoded
//! for each protocol by the code that serves consumers. A field's fate is the difference that it
//! makes: the same message is translated again without it.

mod sample;
mod view;

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use serde_json::{Value, json};

use self::sample::{Sample, Sent};
use self::view::{Keeper, Views};
use super::records::shown;
use super::{Problem, Shards, now};
use crate::batch::partition_for_key;
use crate::engine::forecast::{Destination, Fate, Forecast, MOST_NAMED, Probe, Taker};
use crate::engine::stream::{Stream, record};
use crate::mesh::Core;
use crate::message::topic::check_topic;
use crate::message::{Delivery, Message, Origin};
use crate::protocol;
use crate::shard::Command;

/// In the order of [`Taker`].
const KINDS: [&str; 5] = ["queue", "subscription", "shared", "session", "live"];

fn bad(reason: impl ToString) -> Problem {
    Problem(StatusCode::BAD_REQUEST, reason.to_string())
}

pub(super) async fn post(
    shards: Shards,
    body: Result<Json<Sample>, JsonRejection>,
) -> Result<Json<Value>, Problem> {
    let Json(mut sample) = body?;
    check_topic(&sample.topic).map_err(|error| bad(format!("the topic: {error}")))?;
    let origin = sample.origin().map_err(bad)?;
    let source = match origin {
        Origin::Kafka => Some(stream_to_produce_to(&mut sample, &shards).await?),
        _ if sample.stream.is_some() => return Err(bad("only Kafka clients produce to a stream")),
        _ => None,
    };
    let now = now();
    let sent = sample.send(source.as_deref(), now).map_err(bad)?;
    let (forecast, destinations) = ask_every_core(&sent, source.as_deref(), &shards).await?;

    let keeper = match (&source, forecast.streams.first()) {
        (Some(_), _) => Keeper::Source,
        (None, Some((stream, filter))) => Keeper::Collector(stream, *filter),
        (None, None) => Keeper::Nobody,
    };
    let look =
        |sent: &Sent| Views::of(&Message { topic: &forecast.topic, ..sent.message() }, keeper, now);
    let views = look(&sent);
    let fates = sample.variants().into_iter().filter_map(|(field, without)| {
        let without = look(&without.send(source.as_deref(), now).ok()?);
        Some(views.fate(&field, &without))
    });
    let (streams, stream_count) = streams(&sent, source.as_deref(), &forecast);
    let mut counts = Value::from_iter(KINDS.into_iter().zip(forecast.counts));
    counts["stream"] = stream_count.into();
    Ok(Json(json!({
        "topic": forecast.topic,
        "from": origin.name(),
        "qos": sent.message().qos as u8,
        "refusal": forecast.refusal,
        "retained": forecast.is_retained,
        "streams": streams,
        "destinations": destinations,
        "counts": counts,
        "views": views.to_json(),
        "fields": fates.collect::<Vec<_>>(),
    })))
}

/// The stream that the sample names, or else one whose records can have its topic. The sample gains
/// the key or the header that steers a record there.
async fn stream_to_produce_to(
    sample: &mut Sample,
    shards: &Shards,
) -> Result<Arc<Stream>, Problem> {
    let stream = match &sample.stream {
        Some(name) => shards.stream(name).await?,
        None => {
            let (all, topic) = (shards.ask(Core(0), Command::ListStreams).await?, &sample.topic);
            let is_its_own = |it: &&Arc<Stream>| it.name() == topic || it.topics.home == *topic;
            let can_be_steered = |it: &&Arc<Stream>| {
                let key = it.topics.key_in(topic).map(str::as_bytes);
                it.topics.of_record(key, Some(topic)).is_ok_and(|found| found == *topic)
            };
            let found = all.iter().find(is_its_own).or_else(|| all.iter().find(can_be_steered));
            let reason = "no stream publishes its records on that topic";
            found.cloned().ok_or(Problem(StatusCode::NOT_FOUND, reason.into()))?
        }
    };
    sample.steer(&stream);
    Ok(stream)
}

/// The first core's forecast with every core's counts, and some destinations of each kind.
async fn ask_every_core(
    sent: &Sent,
    source: Option<&Stream>,
    shards: &Shards,
) -> Result<(Forecast, Vec<Value>), Problem> {
    let produced = source.and_then(|stream| {
        let index = sent.partition(stream).unwrap_or_default();
        Some((stream.partition(index)?, sent.batch.clone()?))
    });
    let probe = Probe { packed: sent.packed.clone(), produced };
    let (mut first, mut all) = (None::<Forecast>, Vec::new());
    for core in Core::all(shards.control.cores()) {
        let (mut forecast, protocols) =
            shards.ask(core, |answer| Command::Forecast(probe.clone(), answer)).await?;
        all.extend(forecast.destinations.drain(..).zip(protocols).map(|(it, by)| (it, by, core)));
        match &mut first {
            Some(first) => first.counts.iter_mut().zip(forecast.counts).for_each(|(a, b)| *a += b),
            None => first = Some(forecast),
        }
    }
    all.sort_by(|(a, ..), (b, ..)| (a.taker, &a.name).cmp(&(b.taker, &b.name)));
    let kinds = all.chunk_by(|(a, ..), (b, ..)| a.taker == b.taker);
    let named = kinds.flat_map(|kind| kind.iter().take(MOST_NAMED)).map(destination);
    Ok((first.expect("there is a core"), named.collect()))
}

fn destination((it, protocol, core): &(Destination, Option<Origin>, Core)) -> Value {
    let fate = match it.fate {
        Fate::Sent => "sent".into(),
        Fate::Queued => "queued".into(),
        Fate::Missed => "missed".into(),
        Fate::NotSelected => "not-selected".into(),
        Fate::Full(policy) => format!("full-{policy}"),
    };
    let protocol = protocol.or((it.taker == Taker::Session).then_some(Origin::Mqtt));
    json!({
        "kind": KINDS[it.taker as usize],
        "name": it.name,
        "protocol": protocol.map(Origin::name),
        "core": core.0,
        "filters": it.filters,
        "qos": it.qos as u8,
        "fate": fate,
    })
}

/// Some of the streams that would store it, and how many there are.
fn streams(sent: &Sent, source: Option<&Stream>, forecast: &Forecast) -> (Vec<Value>, usize) {
    let message = Message { topic: &forecast.topic, ..sent.message() };
    let encodings = &mut Default::default();
    let delivery = Delivery::new(&message, protocol::describe, encodings);
    let own = source.map(|stream| {
        let (partition, key) = (sent.partition(stream), shown(sent.key()));
        json!({ "name": stream.name(), "filter": null, "partition": partition, "key": key })
    });
    let collectors = forecast.streams.iter().map(|(stream, filter)| {
        let (collected, partition) = record::place(&delivery, stream, *filter);
        let (filter, key) = (stream.topics.filters.get(*filter), shown(collected.key));
        let filter = filter.map(|filter| &filter.text);
        json!({ "name": stream.name(), "filter": filter, "partition": partition.index, "key": key })
    });
    let count = forecast.streams.len() + usize::from(own.is_some());
    (own.into_iter().chain(collectors).take(MOST_NAMED).collect(), count)
}

impl Sent {
    /// The producer chooses, and most choose by the key if there is one.
    fn partition(&self, stream: &Stream) -> Option<u32> {
        let count = stream.definition.partitions;
        self.key().map(|key| partition_for_key(key, count)).or((count == 1).then_some(0))
    }
}
