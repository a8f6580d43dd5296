//! `/v1/queues`: lists, creates, describes, peeks at, purges and deletes queues.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::records::shown;
use super::{Problem, Shards};
use crate::engine::{
    Death, History, Listing, QueueError, QueueFigures, QueueKind, QueueReply, QueueRequest,
    QueueSpec, Reply, Request,
};
use crate::message::Message;
use crate::protocol;
use crate::shard::Command;

const USUAL_PEEK: usize = 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Create {
    name: String,
    #[serde(default)]
    filters: Vec<String>,
    max_bytes: Option<u64>,
    when_full: Option<String>,
    max_age_ms: Option<u64>,
    ack_timeout_ms: Option<u64>,
    delivery_limit: Option<NonZeroU32>,
    dead_letter: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wanted {
    limit: Option<usize>,
}

type Name = Result<Path<String>, PathRejection>;

impl Shards {
    async fn ask_queue(&self, name: &str, request: QueueRequest) -> Result<QueueReply, Problem> {
        let request = Request::Queue(Box::new((name.into(), request)));
        match self.request(request).await? {
            Reply::Queue(result) => result.map_err(|error| problem(error, name)),
            other => unreachable!("a queue does not answer with {other:?}"),
        }
    }

    /// In order of name.
    pub(super) async fn list_queues(&self) -> Result<Vec<(Arc<Listing>, QueueFigures)>, Problem> {
        let mut queues = Vec::new();
        for core in self.cores() {
            queues.extend(self.ask(core, Command::ListQueues).await?);
        }
        queues.sort_unstable_by(|(a, _), (b, _)| a.name.cmp(&b.name));
        Ok(queues)
    }

    async fn describe_queue(&self, name: &str) -> Result<Json<Value>, Problem> {
        match self.ask_queue(name, QueueRequest::Describe).await? {
            QueueReply::Described(listing, figures, oldest) => {
                let mut queue = describe(&listing, figures);
                queue["oldest"] = json!(oldest);
                Ok(Json(queue))
            }
            other => unreachable!("a queue is not described with {other:?}"),
        }
    }

    async fn remove_messages(&self, name: Name, how: QueueRequest) -> Result<Json<Value>, Problem> {
        let name = name_in(name)?;
        match self.ask_queue(&name, how).await? {
            QueueReply::Removed(count) => Ok(Json(json!({ "name": name, "removed": count }))),
            other => unreachable!("a removal is not answered with {other:?}"),
        }
    }
}

fn name_in(path: Name) -> Result<String, Problem> {
    Ok(path?.0)
}

fn problem(error: QueueError, name: &str) -> Problem {
    let status = match error {
        QueueError::NoSuchQueue => {
            return Problem(StatusCode::NOT_FOUND, format!("there is no queue named {name:?}"));
        }
        QueueError::Exists | QueueError::InUse | QueueError::Busy => StatusCode::CONFLICT,
        QueueError::Damaged => StatusCode::INTERNAL_SERVER_ERROR,
        QueueError::Denied => StatusCode::FORBIDDEN,
        QueueError::DiskUnavailable | QueueError::TooManyQueues => StatusCode::INSUFFICIENT_STORAGE,
        QueueError::BadName | QueueError::BadFilter(_) | QueueError::BadSetting(_) => {
            StatusCode::BAD_REQUEST
        }
    };
    Problem(status, error.to_string())
}

fn describe(Listing { name, spec, .. }: &Listing, figures: QueueFigures) -> Value {
    let millis = |time: Option<Duration>| time.map(|time| time.as_millis() as u64);
    json!({
        "name": name,
        "kind": match spec.kind {
            QueueKind::Plain => "queue",
            QueueKind::Temporary => "temporary",
            QueueKind::Subscription(_) => "subscription",
        },
        "durable": spec.is_durable(),
        "filters": spec.filters,
        "selector": spec.subscription().and_then(|subscription| subscription.selector.as_ref()),
        "max_bytes": spec.max_bytes(),
        "when_full": spec.when_full().to_string(),
        "max_age_ms": millis(spec.max_age),
        "ack_timeout_ms": millis(spec.ack_timeout),
        "delivery_limit": spec.delivery_limit,
        "dead_letter": spec.dead_letter,
        "waiting": figures.waiting,
        "unacknowledged": figures.unacknowledged,
        "dead_letters_held": figures.dying,
        "bytes": figures.bytes,
        "consumers": figures.consumers,
        "refusing": figures.is_refusing,
        "totals": figures.totals,
    })
}

pub(super) async fn list(shards: Shards) -> Result<Json<Value>, Problem> {
    let queues = shards.list_queues().await?;
    let queues: Vec<_> =
        queues.iter().map(|(listing, figures)| describe(listing, *figures)).collect();
    Ok(Json(json!({ "queues": queues })))
}

pub(super) async fn create(
    shards: Shards,
    body: Result<Json<Create>, JsonRejection>,
) -> Result<(StatusCode, Json<Value>), Problem> {
    let Json(new) = body?;
    let when_full = (new.when_full.map(|text| text.parse()).transpose())
        .map_err(|error| Problem(StatusCode::BAD_REQUEST, format!("when_full: {error}")))?;
    let spec = QueueSpec {
        kind: QueueKind::Plain,
        filters: new.filters,
        max_bytes: new.max_bytes,
        when_full,
        max_age: new.max_age_ms.map(Duration::from_millis),
        ack_timeout: new.ack_timeout_ms.map(Duration::from_millis),
        delivery_limit: new.delivery_limit,
        dead_letter: new.dead_letter,
        owner: None,
    };
    shards.ask_queue(&new.name, QueueRequest::Create(spec)).await?;
    Ok((StatusCode::CREATED, shards.describe_queue(&new.name).await?))
}

pub(super) async fn get(shards: Shards, name: Name) -> Result<Json<Value>, Problem> {
    shards.describe_queue(&name_in(name)?).await
}

pub(super) async fn delete(shards: Shards, name: Name) -> Result<Json<Value>, Problem> {
    shards.remove_messages(name, QueueRequest::Delete { if_unused: false }).await
}

pub(super) async fn purge(shards: Shards, name: Name) -> Result<Json<Value>, Problem> {
    shards.remove_messages(name, QueueRequest::Purge).await
}

pub(super) async fn peek(
    shards: Shards,
    name: Name,
    query: Result<Query<Wanted>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    let Query(Wanted { limit }) = query?;
    let request = QueueRequest::Peek(limit.unwrap_or(USUAL_PEEK));
    let QueueReply::Peeked(found) = shards.ask_queue(&name_in(name)?, request).await? else {
        unreachable!("a peek is answered with messages");
    };
    let messages: Vec<_> = found.iter().filter_map(describe_message).collect();
    Ok(Json(json!({ "messages": messages })))
}

fn describe_message((packed, history): &(Bytes, History)) -> Option<Value> {
    let message = Message::unpack(packed)?;
    let fields = protocol::describe(&message);
    let headers = fields.headers.iter().map(|it| json!([it.name, shown(Some(&it.value.bytes))]));
    Some(json!({
        "topic": message.topic,
        "id": fields.id.as_ref().map_or_else(|| json!(message.id.to_string()), |id| shown(Some(&id.bytes))),
        "protocol": message.origin.name(),
        "publisher": message.publisher,
        "timestamp": fields.timestamp.unwrap_or(message.received),
        "expires_at": fields.expires_at,
        "key": shown(fields.key.as_deref()),
        "content_type": fields.content_type,
        "correlation": shown(fields.correlation.as_ref().map(|id| &*id.bytes)),
        "reply_to": fields.reply_to,
        "headers": headers.collect::<Vec<_>>(),
        "payload": shown((!fields.null).then_some(&message.payload)),
        "delivery_count": history.deliveries,
        "dead_letter": history.death.map(Death::name),
    }))
}
