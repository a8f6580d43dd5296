//! `/v1/streams/NAME/partitions/N/records`: a page of a partition's committed records.

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Problem, Shards};
use crate::batch::{self, Offset, Record, Source};
use crate::config::Limits;
use crate::engine::stream::{PartitionId, Stream, StreamError, record};
use crate::engine::{Described, Isolation, PartitionRequest, Position, Reply};
use crate::protocol::reader::Start;

const MOST_RECORDS: usize = 1000;
/// A page ends with the record that takes it to this many bytes.
const PAGE_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wanted {
    from: Option<String>,
    limit: Option<usize>,
}

pub(super) async fn read(
    shards: Shards,
    path: Result<Path<(String, u32)>, PathRejection>,
    query: Result<Query<Wanted>, QueryRejection>,
) -> Result<Json<Value>, Problem> {
    let Path((name, index)) = path?;
    let Query(wanted) = query?;
    let start = start_at("from", wanted.from.as_deref().unwrap_or("first"))?;
    let stream = shards.stream(&name).await?;
    let id = stream.partition(index).ok_or(StreamError::NoSuchPartition)?;
    let from = locate(&shards, id, start).await?;

    let request =
        PartitionRequest::Read { from, max_bytes: PAGE_BYTES, isolation: Isolation::Filtered };
    let Reply::Read(read) = shards.ask_partition(id, request).await? else {
        unreachable!("a read is answered with records");
    };
    let (read, limit) = (read?, wanted.limit.unwrap_or(MOST_RECORDS).clamp(1, MOST_RECORDS));
    let (mut records, mut bytes, mut next, mut scratch) = (Vec::new(), 0, read.next, Vec::new());
    'page: for batch in read.chunks.iter().flat_map(|chunk| batch::batches(chunk).flatten()) {
        let all = batch.records(&mut scratch, Limits::default().inflated_batch);
        for record in
            all.map_err(StreamError::from)?.flatten().filter(|record| record.offset >= from)
        {
            if records.len() == limit || bytes >= PAGE_BYTES {
                next = record.offset;
                break 'page;
            }
            bytes += record.bytes().len();
            records.push(describe(&record, (&stream, index), batch.source()));
        }
    }
    Ok(Json(json!({ "records": records, "next": next, "end": read.stable })))
}

/// `field` names it in a complaint.
pub(super) fn start_at(field: &str, text: &str) -> Result<Start, Problem> {
    Start::parse(text, super::now())
        .map_err(|error| Problem(StatusCode::BAD_REQUEST, format!("{field}: {error}")))
}

pub(super) async fn locate(
    shards: &Shards,
    id: PartitionId,
    start: Start,
) -> Result<Offset, Problem> {
    let Described { start: first, stable, .. } = shards.describe_partition(id).await?;
    let offset = match start {
        Start::First => first,
        Start::Last => stable + -1,
        Start::Next => stable,
        Start::Offset(offset) => offset,
        Start::Time(time) => {
            let request = PartitionRequest::Locate(Position::Time(time), Isolation::Filtered);
            let Reply::Located(found) = shards.ask_partition(id, request).await? else {
                unreachable!("a lookup is answered with a place");
            };
            found?.map_or(stable, |found| found.offset)
        }
    };
    Ok(offset.max(first))
}

/// Text if it is UTF-8, and otherwise `{"base64": ...}`.
pub(super) fn shown(bytes: Option<&[u8]>) -> Value {
    match bytes.map(|bytes| str::from_utf8(bytes).map_err(|_| bytes)) {
        None => Value::Null,
        Some(Ok(text)) => text.into(),
        Some(Err(bytes)) => json!({ "base64": BASE64_STANDARD.encode(bytes) }),
    }
}

fn describe(record: &Record<'_>, (stream, partition): (&Stream, u32), source: Source) -> Value {
    let headers = record.headers().map(|(name, value)| json!([shown(Some(name)), shown(value)]));
    json!({
        "partition": partition,
        "offset": record.offset,
        "timestamp": record.timestamp,
        "topic": record::topic_of(record, stream, source),
        "key": shown(record.key),
        "value": shown(record.value),
        "headers": headers.collect::<Vec<_>>(),
    })
}
