//! `/v1/streams`: lists and creates streams.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Problem, Shards};
use crate::engine::stream::{FILTERS_CONFIG, NewStream, Stream, StreamError, Topics};
use crate::mesh::Core;
use crate::shard::Command;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Create {
    name: String,
    partitions: Option<u32>,
    #[serde(default)]
    filters: Vec<String>,
    #[serde(default)]
    configs: BTreeMap<String, String>,
}

fn describe(stream: &Stream) -> Value {
    json!({
        "name": stream.name(),
        "id": stream.uuid().to_string(),
        "partitions": stream.definition.partitions,
        "filters": stream.topics.filters.iter().map(|filter| &filter.text).collect::<Vec<_>>(),
        "home_topic": stream.topics.home,
        "configs": stream.definition.configs,
    })
}

pub(super) async fn list(State(shards): State<Shards>) -> Result<Json<Value>, Problem> {
    let streams = shards.ask(Core(0), Command::ListStreams).await?;
    Ok(Json(
        json!({ "streams": streams.iter().map(|stream| describe(stream)).collect::<Vec<_>>() }),
    ))
}

pub(super) async fn create(
    State(shards): State<Shards>,
    body: Result<Json<Create>, JsonRejection>,
) -> Result<(StatusCode, Json<Value>), Problem> {
    let Json(Create { name, partitions, filters, mut configs }) =
        body.map_err(|rejection| Problem(rejection.status(), rejection.body_text()))?;
    if filters.iter().any(String::is_empty) {
        return Err(Problem(StatusCode::BAD_REQUEST, "a filter is empty".into()));
    }
    if !filters.is_empty()
        && configs.insert(FILTERS_CONFIG.into(), Topics::config_value(&filters)).is_some()
    {
        return Err(Problem(
            StatusCode::BAD_REQUEST,
            format!("give filters or {FILTERS_CONFIG}, not both"),
        ));
    }
    let new = NewStream { name, partitions, configs, ..NewStream::default() };
    match shards.ask(Core(0), |answer| Command::create_stream(new, answer)).await? {
        Ok(stream) => Ok((StatusCode::CREATED, Json(describe(&stream)))),
        Err(error @ StreamError::Exists) => Err(Problem(StatusCode::CONFLICT, error.to_string())),
        Err(error @ StreamError::DiskUnavailable) => {
            Err(Problem(StatusCode::INSUFFICIENT_STORAGE, error.to_string()))
        }
        Err(error) => Err(Problem(StatusCode::BAD_REQUEST, error.to_string())),
    }
}
