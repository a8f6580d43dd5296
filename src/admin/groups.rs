//! `/v1/groups`: lists, describes, resets and deletes consumer groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::{JsonRejection, PathRejection};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::records::{locate, start_at};
use super::streams::Partitions;
use super::{Problem, Shards};
use crate::batch::Offset;
use crate::engine::group::{
    self, Claim, Commit, Description, GroupError, GroupReply, GroupRequest, GroupResult, Members,
    Profile, Summary,
};
use crate::engine::stream::{Catalog, PartitionId, Stream, StreamError};
use crate::engine::{Described, Request};
use crate::mesh::Core;
use crate::protocol::kafka::consumer_protocol::{CONSUMER, assigned_partitions};
use crate::shard::Command;

type Name = Result<Path<String>, PathRejection>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reset {
    to: String,
    stream: Option<String>,
    partition: Option<u32>,
    #[serde(default)]
    dry_run: bool,
}

/// What a group has to do with one partition.
#[derive(Default)]
struct Place {
    offset: Option<Offset>,
    member: Option<String>,
}

impl From<GroupError> for Problem {
    fn from(error: GroupError) -> Self {
        let status = match error {
            GroupError::NotFound | GroupError::NoSuchPartition => StatusCode::NOT_FOUND,
            GroupError::NotEmpty => StatusCode::CONFLICT,
            GroupError::Full(_) => StatusCode::INSUFFICIENT_STORAGE,
            GroupError::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Problem(status, error.to_string())
    }
}

impl Shards {
    async fn ask_groups(&self, request: Request) -> Result<GroupResult, Problem> {
        Ok(self.request(request).await?.of_group())
    }

    pub(super) async fn list_groups(&self) -> Result<BTreeMap<String, Summary>, Problem> {
        let mut all = BTreeMap::new();
        for core in self.cores() {
            if let GroupReply::Listed(listed) = self.ask_groups(Request::ListGroups(core)).await?? {
                all.extend(listed);
            }
        }
        Ok(all)
    }

    /// A stream that has been created or deleted since `partitions` were surveyed is left out.
    pub(super) async fn lag_by_stream(
        &self,
        group: &str,
        partitions: &Partitions,
    ) -> Result<BTreeMap<String, i64>, Problem> {
        let mut lags = BTreeMap::new();
        for (id, offset) in self.offsets(group).await? {
            if let Some((stream, partition)) = partitions.get(id) {
                *lags.entry(stream.name().into()).or_default() += lag(offset, partition);
            }
        }
        Ok(lags)
    }

    async fn catalog(&self) -> Result<Catalog, Problem> {
        let mut catalog = Catalog::default();
        self.ask(Core(0), Command::ListStreams)
            .await?
            .into_iter()
            .for_each(|it| catalog.insert(it));
        Ok(catalog)
    }

    /// `None` if there is no such group.
    async fn describe_group(&self, name: &str) -> Result<Option<Description>, Problem> {
        match self.ask_groups(GroupRequest::Describe.to(name)).await? {
            Ok(GroupReply::Described(description)) => Ok(Some(description)),
            Ok(other) => unreachable!("a group is not described with {other:?}"),
            Err(GroupError::NotFound) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    async fn offsets(&self, name: &str) -> Result<BTreeMap<PartitionId, Offset>, Problem> {
        match self.ask_groups(GroupRequest::Fetch(Claim::default(), None).to(name)).await? {
            Ok(GroupReply::Offsets(all)) => Ok(all
                .into_iter()
                .filter_map(|it| Some((it.partition, it.bookmark?.offset)))
                .collect()),
            Ok(other) => unreachable!("offsets are not told with {other:?}"),
            Err(GroupError::NotFound) => Ok(BTreeMap::new()),
            Err(error) => Err(error.into()),
        }
    }
}

/// Records that retention has removed will never be read, so they do not count.
fn lag(offset: Offset, Described { start, end, .. }: &Described) -> i64 {
    end.0 - offset.0.max(start.0).min(end.0)
}

fn summarise(name: &str, summary: &Summary, lag: i64) -> Value {
    let state = match summary.state {
        group::State::Empty => "empty",
        group::State::Stable => "stable",
        _ => "rebalancing",
    };
    let protocol = match summary.protocol_type {
        _ if summary.is_tethered => "mqtt-amqp",
        Some(_) => "classic",
        None => "consumer",
    };
    json!({
        "name": name,
        "protocol": protocol,
        "protocol_type": summary.protocol_type.as_deref().unwrap_or(CONSUMER),
        "state": state,
        "member_count": summary.members,
        "lag": lag,
    })
}

pub(super) async fn list(shards: Shards) -> Result<Json<Value>, Problem> {
    let partitions = Partitions::survey(&shards).await?;
    let mut groups = Vec::new();
    for (name, summary) in shards.list_groups().await? {
        let lags = shards.lag_by_stream(&name, &partitions).await?;
        let mut group = summarise(&name, &summary, lags.values().sum());
        group["lag_by_stream"] = Value::from_iter(lags);
        groups.push(group);
    }
    Ok(Json(json!({ "groups": groups })))
}

/// Each member, with the partitions that it has.
fn members(described: Description, catalog: &Catalog) -> Vec<(String, Profile, Vec<PartitionId>)> {
    let of = |stream: &Arc<Stream>, indexes: Vec<u32>| -> Vec<_> {
        indexes.into_iter().filter_map(|index| stream.partition(index)).collect()
    };
    let are_consumers = described.summary.protocol_type.is_some_and(|name| name == CONSUMER);
    match described.members {
        Members::Classic(members) => Vec::from_iter(members.into_iter().map(|member| {
            let named = are_consumers.then(|| assigned_partitions(&member.assignment)).flatten();
            let known = (named.into_iter().flatten())
                .filter_map(|(name, indexes)| Some(of(catalog.by_name(name)?, indexes)));
            let partitions = known.flatten().collect();
            (member.id, member.profile, partitions)
        })),
        Members::Tethered(members) => Vec::from_iter(
            members
                .into_iter()
                .map(|member| (member.id, member.profile, of(&member.stream, member.partitions))),
        ),
        Members::Managed(members) => Vec::from_iter(members.into_iter().map(|member| {
            let assigned = member.assigned.into_iter().flat_map(|(it, indexes)| of(&it, indexes));
            (member.id, member.profile, assigned.collect())
        })),
    }
}

fn named(name: Name) -> Result<String, Problem> {
    Ok(name?.0)
}

pub(super) async fn get(shards: Shards, name: Name) -> Result<Json<Value>, Problem> {
    let name = named(name)?;
    let described = shards.describe_group(&name).await?.ok_or(GroupError::NotFound)?;
    let mut answer = summarise(&name, &described.summary, 0);
    (answer["epoch"], answer["assignor"]) = (described.epoch.into(), json!(described.strategy));
    let (catalog, mut places) = (shards.catalog().await?, BTreeMap::<_, Place>::new());
    for (id, offset) in shards.offsets(&name).await? {
        places.entry(id).or_default().offset = Some(offset);
    }
    let members = members(described, &catalog).into_iter().map(|(id, profile, partitions)| {
        partitions.iter().for_each(|it| places.entry(*it).or_default().member = Some(id.clone()));
        let Profile { client, host, instance } = profile;
        json!({ "id": id, "client": client, "host": host, "instance": instance, "partitions": partitions.len() })
    });
    answer["members"] = members.collect();
    let (mut total, mut rows) = (0, Vec::new());
    for (id, Place { offset, member }) in places {
        let Some(stream) = catalog.by_id(id.stream) else { continue };
        let bounds = shards.describe_partition(id).await?;
        let lag = offset.map(|offset| lag(offset, &bounds));
        total += lag.unwrap_or(0);
        rows.push(json!({
            "stream": stream.name(),
            "partition": id.index,
            "offset": offset,
            "end": bounds.end,
            "lag": lag,
            "member": member,
        }));
    }
    (answer["lag"], answer["offsets"]) = (total.into(), rows.into());
    Ok(Json(answer))
}

/// Those that a reset names, or else all of each stream in which the group has an offset.
async fn to_reset(
    shards: &Shards,
    reset: &Reset,
    offsets: &BTreeMap<PartitionId, Offset>,
) -> Result<Vec<(Arc<Stream>, PartitionId)>, Problem> {
    let streams = match (&reset.stream, reset.partition) {
        (Some(name), Some(index)) => {
            let stream = shards.stream(name).await?;
            let id = stream.partition(index).ok_or(StreamError::NoSuchPartition)?;
            return Ok(vec![(stream, id)]);
        }
        (Some(name), None) => vec![shards.stream(name).await?],
        (None, Some(_)) => {
            return Err(Problem(StatusCode::BAD_REQUEST, "a partition needs its stream".into()));
        }
        (None, None) => {
            let mut streams = shards.ask(Core(0), Command::ListStreams).await?;
            streams.retain(|stream| stream.partitions().any(|id| offsets.contains_key(&id)));
            streams
        }
    };
    if streams.is_empty() {
        return Err(Problem(
            StatusCode::NOT_FOUND,
            "the group has no offsets; name a stream".into(),
        ));
    }
    Ok(streams.iter().flat_map(|it| it.partitions().map(|id| (it.clone(), id))).collect())
}

pub(super) async fn reset(
    shards: Shards,
    name: Name,
    body: Result<Json<Reset>, JsonRejection>,
) -> Result<Json<Value>, Problem> {
    let name = named(name)?;
    let Json(reset) = body?;
    let start = match reset.to.as_str() {
        "earliest" => start_at("to", "first"),
        "latest" => start_at("to", "next"),
        other => start_at("to", other),
    }?;
    if shards.describe_group(&name).await?.is_some_and(|it| it.summary.members > 0) {
        return Err(GroupError::NotEmpty.into());
    }
    let (previous, mut offsets, mut rows) = (shards.offsets(&name).await?, Vec::new(), Vec::new());
    for (stream, id) in to_reset(&shards, &reset, &previous).await? {
        let end = shards.describe_partition(id).await?.end;
        let offset = locate(&shards, id, start).await?.min(end);
        offsets.push((id, offset.into()));
        let (stream, previous) = (stream.name(), previous.get(&id));
        rows.push(json!({ "stream": stream, "partition": id.index, "previous": previous, "offset": offset }));
    }
    if !reset.dry_run {
        let claim = Claim::default();
        let commit =
            Commit { claim, knows_epochs: true, transaction: None, retention: None, offsets };
        match shards.ask_groups(GroupRequest::Commit(commit).to(&name)).await? {
            Ok(GroupReply::Each(results)) => results.into_iter().collect::<Result<(), _>>()?,
            Ok(other) => unreachable!("a commit is not answered with {other:?}"),
            // A member has joined meanwhile.
            Err(GroupError::UnknownMember) => return Err(GroupError::NotEmpty.into()),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(Json(json!({ "name": name, "dry_run": reset.dry_run, "offsets": rows })))
}

pub(super) async fn delete(shards: Shards, name: Name) -> Result<Json<Value>, Problem> {
    let name = named(name)?;
    shards.ask_groups(GroupRequest::Delete.to(&name)).await??;
    Ok(Json(json!({ "name": name })))
}
