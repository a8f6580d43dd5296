//! `/v1/streams`: lists, creates, describes and deletes streams.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::{JsonRejection, PathRejection};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Problem, Shards};
use crate::engine::stream::{
    Edit, FILTERS_CONFIG, NewStream, PartitionId, Stream, StreamError, StreamId, Topics,
};
use crate::engine::{Described, PartitionRequest, Reply, Request};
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

/// Every partition of every stream, for one question to each core.
pub(super) struct Partitions {
    streams: BTreeMap<StreamId, Arc<Stream>>,
    described: BTreeMap<PartitionId, Described>,
}

/// Of all of a stream's partitions together. It counts offsets, so markers and gaps too.
#[derive(Default)]
pub(super) struct Size {
    pub appended: u64,
    pub records: u64,
    pub bytes: u64,
}

impl Partitions {
    pub async fn survey(shards: &Shards) -> Result<Self, Problem> {
        let streams = shards.ask(Core(0), Command::ListStreams).await?;
        let streams = streams.into_iter().map(|stream| (stream.id(), stream)).collect();
        let mut described = BTreeMap::new();
        for core in shards.cores() {
            described.extend(shards.ask(core, Command::ListPartitions).await?);
        }
        Ok(Self { streams, described })
    }

    /// In order of name.
    pub fn streams(&self) -> Vec<&Stream> {
        let mut streams = Vec::from_iter(self.streams.values().map(Arc::as_ref));
        streams.sort_unstable_by_key(|stream| stream.name());
        streams
    }

    pub fn get(&self, id: PartitionId) -> Option<(&Arc<Stream>, &Described)> {
        self.streams.get(&id.stream).zip(self.described.get(&id))
    }

    pub fn size_of(&self, stream: &Stream) -> Size {
        let mut size = Size::default();
        for partition in stream.partitions().filter_map(|id| self.described.get(&id)) {
            size.appended += partition.end.0 as u64;
            size.records += (partition.end - partition.start).max(0) as u64;
            size.bytes += partition.bytes;
        }
        size
    }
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

pub(super) async fn list(shards: Shards) -> Result<Json<Value>, Problem> {
    let partitions = Partitions::survey(&shards).await?;
    let with_size = |stream: &Stream| {
        let (mut described, size) = (describe(stream), partitions.size_of(stream));
        (described["records"], described["bytes"]) = (size.records.into(), size.bytes.into());
        described
    };
    Ok(Json(
        json!({ "streams": Value::from_iter(partitions.streams().into_iter().map(with_size)) }),
    ))
}

pub(super) async fn create(
    shards: Shards,
    body: Result<Json<Create>, JsonRejection>,
) -> Result<(StatusCode, Json<Value>), Problem> {
    let Json(Create { name, partitions, filters, mut configs }) = body?;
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
    let stream = shards.change_stream(Request::CreateStream(new.into())).await?;
    Ok((StatusCode::CREATED, Json(describe(&stream))))
}

type Name = Result<Path<String>, PathRejection>;

async fn named(shards: &Shards, name: Name) -> Result<Arc<Stream>, Problem> {
    shards.stream(&name?).await
}

pub(super) async fn get(shards: Shards, name: Name) -> Result<Json<Value>, Problem> {
    let (stream, mut offsets) = (named(&shards, name).await?, Vec::new());
    for id in stream.partitions() {
        let Described { start, stable, end, bytes, is_damaged } =
            shards.describe_partition(id).await?;
        offsets.push(json!({
            "partition": id.index,
            "start": start,
            "stable": stable,
            "end": end,
            "bytes": bytes,
            "damaged": is_damaged,
        }));
    }
    let mut described = describe(&stream);
    described["offsets"] = offsets.into();
    Ok(Json(described))
}

pub(super) async fn delete(shards: Shards, name: Name) -> Result<Json<Value>, Problem> {
    let request = named(&shards, name).await?.change(Edit::Delete, false);
    Ok(Json(describe(&*shards.change_stream(request).await?)))
}

impl Shards {
    pub(super) async fn stream(&self, name: &str) -> Result<Arc<Stream>, Problem> {
        let streams = self.ask(Core(0), Command::ListStreams).await?;
        let found = streams.into_iter().find(|stream| stream.name() == name);
        found.ok_or_else(|| {
            Problem(StatusCode::NOT_FOUND, format!("there is no stream named {name:?}"))
        })
    }

    pub(super) async fn ask_partition(
        &self,
        id: PartitionId,
        request: PartitionRequest,
    ) -> Result<Reply, Problem> {
        self.request(Request::Partition(id, request)).await
    }

    async fn change_stream(&self, request: Request) -> Result<Arc<Stream>, Problem> {
        match self.request(request).await? {
            Reply::Changed(stream) => Ok(stream?),
            other => unreachable!("a change is not answered with {other:?}"),
        }
    }

    pub(super) async fn describe_partition(&self, id: PartitionId) -> Result<Described, Problem> {
        match self.ask_partition(id, PartitionRequest::Describe).await? {
            Reply::Described(described) => Ok(described?),
            other => unreachable!("a partition is not described with {other:?}"),
        }
    }
}

impl From<StreamError> for Problem {
    fn from(error: StreamError) -> Self {
        let status = match error {
            StreamError::Exists => StatusCode::CONFLICT,
            StreamError::NoSuchPartition => StatusCode::NOT_FOUND,
            StreamError::DiskUnavailable => StatusCode::INSUFFICIENT_STORAGE,
            StreamError::Damaged => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Problem(status, error.to_string())
    }
}
