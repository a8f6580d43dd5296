//! `/v1/clients`: lists the connected clients, and ends their connections.

use std::fmt;

use axum::Json;
use axum::extract::Query;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Problem, Shards};
use crate::engine::ConnectionId;
use crate::mesh::Core;
use crate::message::Origin;
use crate::shard::{ClientChoice, ClientStatus, Command};

const MOST_LISTED: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wanted {
    protocol: Option<String>,
    containing: Option<String>,
    after: Option<String>,
    limit: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Kick {
    client: Option<String>,
    connection: Option<String>,
    protocol: Option<String>,
}

/// Names one connection among all those of this run of the broker.
#[derive(Clone, Copy)]
struct Handle(Core, ConnectionId);

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.0.0, self.1.index, self.1.generation)
    }
}

impl Handle {
    fn parse(field: &str, text: Option<&str>) -> Result<Option<Self>, Problem> {
        let parse = |text: &str| {
            let (core, rest) = text.split_once('-')?;
            let (index, generation) = rest.split_once('-')?;
            let (index, generation) = (index.parse().ok()?, generation.parse().ok()?);
            Some(Self(Core(core.parse().ok()?), ConnectionId { index, generation }))
        };
        let bad = || Problem::bad(format!("{field}: expected a connection, such as 0-17-42"));
        text.map(|text| parse(text).ok_or_else(bad)).transpose()
    }
}

fn protocol_named(name: Option<String>) -> Result<Option<Origin>, Problem> {
    let find = |name: String| Origin::ALL.into_iter().find(|protocol| protocol.name() == name);
    let bad = || Problem::bad("protocol: expected mqtt, kafka or amqp");
    name.map(|name| find(name).ok_or_else(bad)).transpose()
}

fn describe(core: Core, client: &ClientStatus) -> Value {
    json!({
        "connection": Handle(core, client.connection).to_string(),
        "client": client.client,
        "user": client.user.as_deref(),
        "protocol": client.protocol.name(),
        "peer": client.peer,
        "local": client.local,
        "core": core.0,
        "connected_seconds": client.connected_for.as_secs(),
        "silent_seconds": client.silent_for.as_secs(),
        "unsent_bytes": client.unsent,
        "slowed": client.is_slowed,
    })
}

pub(super) async fn list(
    shards: Shards,
    query: Result<Query<Wanted>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    let Query(Wanted { protocol, containing, after, limit }) = query?;
    let (protocol, after) = (protocol_named(protocol)?, Handle::parse("after", after.as_deref())?);
    let (limit, mut clients) = (limit.unwrap_or(MOST_LISTED).clamp(1, MOST_LISTED), Vec::new());
    for core in shards.cores().filter(|core| after.is_none_or(|after| after.0 <= *core)) {
        let last = after.filter(|after| after.0 == core);
        let choice = ClientChoice {
            protocol,
            containing: containing.clone(),
            from: last.map_or(0, |last| last.1.index.saturating_add(1)),
            // One more tells whether there is another page.
            most: limit + 1 - clients.len(),
            ..ClientChoice::default()
        };
        let found = shards.ask(core, |answer| Command::ListClients(choice, answer)).await?;
        clients.extend(found.iter().map(|client| describe(core, client)));
    }
    let next = (clients.len() > limit).then(|| clients[limit - 1]["connection"].clone());
    clients.truncate(limit);
    Ok(Json(json!({ "clients": clients, "next": next })))
}

pub(super) async fn kick(
    shards: Shards,
    body: Result<Json<Kick>, JsonRejection>,
) -> Result<Json<Value>, Problem> {
    let Json(Kick { client, connection, protocol }) = body?;
    let only = Handle::parse("connection", connection.as_deref())?;
    if client.is_none() && only.is_none() {
        return Err(Problem::bad("give a client or a connection"));
    }
    let (protocol, connection) = (protocol_named(protocol)?, only.map(|only| only.1));
    let choice =
        ClientChoice { protocol, client, connection, most: usize::MAX, ..ClientChoice::default() };
    let mut kicked = Vec::new();
    for core in shards.cores().filter(|core| only.is_none_or(|only| only.0 == *core)) {
        let found = shards.ask(core, |answer| Command::KickClients(choice.clone(), answer)).await?;
        kicked.extend(found.iter().map(|client| describe(core, client)));
    }
    if kicked.is_empty() {
        return Err(Problem(StatusCode::NOT_FOUND, "no such client is connected".into()));
    }
    Ok(Json(json!({ "kicked": kicked })))
}
