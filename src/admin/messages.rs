//! `/v1/publish` and `/v1/subscribe`, each as an MQTT client inside the process.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::Query;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use hyper::body::Frame;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::records::shown;
use super::{Problem, Shards, now};
use crate::client::{self, AsyncClient, Message, Options, Qos, Subscription};
use crate::codec::mqtt::ReasonCode;
use crate::mesh::Core;
use crate::shard::Command;

pub(super) const MOST_WATCHERS: usize = 16;
/// Lines that wait for a watcher's socket. Messages past them are skipped, so it holds up nobody.
const LINES_QUEUED: usize = 256;
/// A watcher that skips this many in a second unsubscribes for the rest of it. The broker would slow
/// the publishers of a subscriber that cannot keep up, and looking must not do that.
const MOST_SKIPPED: u64 = 2000;
const LONGEST_PAYLOAD: usize = 64 << 10;
/// Seconds after which a quiet watcher is sent a line, so that no proxy takes it for idle.
const LONGEST_SILENCE: u32 = 15;

#[derive(Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "payload: expected text, or an object with base64"
)]
enum Payload {
    Text(String),
    Binary { base64: String },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Publish {
    topic: String,
    payload: Option<Payload>,
    qos: Option<u8>,
    #[serde(default)]
    retain: bool,
    #[serde(default)]
    headers: Vec<(String, String)>,
    content_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Watch {
    filter: String,
    /// Messages a second.
    rate: Option<u32>,
}

impl From<client::Error> for Problem {
    fn from(error: client::Error) -> Self {
        let status = match error {
            client::Error::Invalid(_) => StatusCode::BAD_REQUEST,
            client::Error::Refused(ref reason)
                if reason.code() == ReasonCode::NotAuthorized as u8 =>
            {
                StatusCode::FORBIDDEN
            }
            client::Error::Refused(_) | client::Error::Disconnected(_) => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Problem(status, error.to_string())
    }
}

impl Shards {
    async fn client(&self) -> Result<AsyncClient, Problem> {
        Ok(AsyncClient::connect(Options::in_process(
            self.control.clone(),
            self.caller.identity.clone(),
        ))
        .await?)
    }
}

pub(super) async fn publish(
    shards: Shards,
    body: Result<Json<Publish>, JsonRejection>,
) -> Result<Json<Value>, Problem> {
    let Json(Publish { topic, payload, qos, retain, headers, content_type }) = body?;
    let payload = match payload.unwrap_or(Payload::Text(String::new())) {
        Payload::Text(text) => text.into_bytes(),
        Payload::Binary { base64 } => (BASE64_STANDARD.decode(base64))
            .map_err(|error| Problem::bad(format!("payload: not base64: {error}")))?,
    };
    let qos = match qos.unwrap_or(1) {
        0 => Qos::AtMostOnce,
        1 => Qos::AtLeastOnce,
        2 => Qos::ExactlyOnce,
        _ => return Err(Problem::bad("qos: expected 0, 1 or 2")),
    };
    // At QoS 0 the client below would not be told.
    if let Some(user) = shards.limited_user() {
        shards.ask(Core(0), |answer| Command::MayPublish(user, topic.clone(), answer)).await??;
    }
    let answer = json!({ "topic": topic, "published": 1 });
    let client = shards.client().await?;
    client
        .publish(Message { retain, headers, content_type, ..Message::new(topic, payload, qos) })
        .await?;
    client.disconnect().await?;
    Ok(Json(answer))
}

pub(super) async fn subscribe(
    shards: Shards,
    query: Result<Query<Watch>, QueryRejection>,
) -> Result<impl IntoResponse, Problem> {
    let Query(Watch { filter, rate }) = query?;
    if filter.starts_with("$queue/") || filter.starts_with("$share/") {
        let reason = "that filter would take messages from its consumers; peek at a queue instead";
        return Err(Problem::bad(reason));
    }
    let place = shards.watchers.clone().try_acquire_owned().map_err(|_| {
        let reason = format!("{MOST_WATCHERS} subscriptions are open over HTTP already");
        Problem(StatusCode::TOO_MANY_REQUESTS, reason)
    })?;
    let client = shards.client().await?;
    let subscription = Subscription::new(filter, Qos::AtMostOnce);
    client.subscribe(subscription.clone()).await?;
    let (lines, queued) = mpsc::channel(LINES_QUEUED);
    tokio::spawn(async move {
        let again = Subscription { skip_retained: true, ..subscription };
        if let Err(Problem(_, error)) =
            relay((&shards, &client), again, &lines, rate.unwrap_or(u32::MAX)).await
        {
            lines.send(line(json!({ "error": error }))).await.ok();
        }
        drop(place);
    });
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::new(Lines(queued))))
}

fn line(value: Value) -> Bytes {
    format!("{value}\n").into()
}

async fn relay(
    (shards, client): (&Shards, &AsyncClient),
    subscription: Subscription,
    lines: &mpsc::Sender<Bytes>,
    rate: u32,
) -> Result<(), Problem> {
    // A stream's reader slows nobody, and would lose its place.
    let may_pause = !subscription.filter.starts_with("$stream/");
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    let (mut allowed, mut skipped, mut silence, mut is_paused) = (rate, 0_u64, 0, false);
    loop {
        tokio::select! {
            () = lines.closed() => return Ok(()),
            _ = seconds.tick() => {
                shards.readmit().await?;
                (allowed, silence) = (rate, silence + 1);
                let report = line(json!({ "skipped": skipped, "paused": is_paused }));
                if (skipped > 0 || silence >= LONGEST_SILENCE) && lines.try_send(report).is_ok() {
                    (skipped, silence) = (0, 0);
                    if std::mem::take(&mut is_paused) {
                        client.subscribe(subscription.clone()).await?;
                    }
                }
            }
            received = client.recv() => match (received?, lines.try_reserve()) {
                (message, Ok(room)) if allowed > 0 => {
                    room.send(line(describe(&message)));
                    (allowed, silence) = (allowed - 1, 0);
                }
                _ => skipped += 1,
            },
        }
        if may_pause && skipped >= MOST_SKIPPED && !std::mem::replace(&mut is_paused, true) {
            client.unsubscribe(&subscription.filter).await?;
        }
        // A client that always has a message would otherwise keep the thread from every request.
        tokio::task::coop::consume_budget().await;
    }
}

fn describe(message: &Message) -> Value {
    let whole = &message.payload;
    let end = str::from_utf8(whole)
        .map_or(whole.len().min(LONGEST_PAYLOAD), |text| text.floor_char_boundary(LONGEST_PAYLOAD));
    json!({
        "time": now(),
        "topic": message.topic,
        "retain": message.retain,
        "content_type": message.content_type,
        "headers": message.headers,
        "bytes": whole.len(),
        "payload": shown(Some(&whole[..end])),
    })
}

struct Lines(mpsc::Receiver<Bytes>);

impl hyper::body::Body for Lines {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(cx).map(|line| line.map(|line| Ok(Frame::data(line))))
    }
}
