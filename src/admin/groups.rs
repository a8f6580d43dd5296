//! `/v1/groups`: lists, describes, resets and deletes consumer groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::{JsonRejection, PathRejection};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::records::{locate, start_at};
use super::{Problem, Shards};
use crate::batch::Offset;
use crate::engine::Request;
use crate::engine::group::{
    self, Claim, Commit, Description, GroupError, GroupReply, GroupRequest, GroupResult, Members,
    Profile, Summary,
};
use crate::engine::stream::{Catalog, PartitionId, Stream, StreamError};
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
        Ok(self.ask(Core(0), |answer| Command::Ask(request, answer)).await?.of_group())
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

/// Each partition's first offset and its end, looked up at most once.
#[derive(Default)]
struct Bounds(BTreeMap<PartitionId, (Offset, Offset)>);

impl Bounds {
    async fn of(&mut self, id: PartitionId, shards: &Shards) -> Result<(Offset, Offset), Problem> {
        if let Some(known) = self.0.get(&id) {
            return Ok(*known);
        }
        let described = shards.describe_partition(id).await?;
        Ok(*self.0.entry(id).or_insert((described.start, described.end)))
    }
}

/// Records that retention has removed will never be read, so they do not count.
fn lag(offset: Offset, (start, end): (Offset, Offset)) -> i64 {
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

pub(super) async fn list(State(shards): State<Shards>) -> Result<Json<Value>, Problem> {
    let (mut all, mut bounds, mut groups) = (BTreeMap::new(), Bounds::default(), Vec::new());
    for core in Core::all(shards.control.cores()) {
        if let GroupReply::Listed(listed) = shards.ask_groups(Request::ListGroups(core)).await?? {
            all.extend(listed);
        }
    }
    for (name, summary) in all {
        let mut total = 0;
        for (id, offset) in shards.offsets(&name).await? {
            // A stream that is deleted meanwhile must not fail the whole list.
            total += bounds.of(id, &shards).await.map_or(0, |bounds| lag(offset, bounds));
        }
        groups.push(summarise(&name, &summary, total));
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
    name.map(|Path(name)| name).map_err(|bad| Problem(bad.status(), bad.body_text()))
}

pub(super) async fn get(State(shards): State<Shards>, name: Name) -> Result<Json<Value>, Problem> {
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
        let bounds = Bounds::default().of(id, &shards).await?;
        let lag = offset.map(|offset| lag(offset, bounds));
        total += lag.unwrap_or(0);
        rows.push(json!({
            "stream": stream.name(),
            "partition": id.index,
            "offset": offset,
            "end": bounds.1,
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
    State(shards): State<Shards>,
    name: Name,
    body: Result<Json<Reset>, JsonRejection>,
) -> Result<Json<Value>, Problem> {
    let name = named(name)?;
    let Json(reset) = body.map_err(|bad| Problem(bad.status(), bad.body_text()))?;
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

pub(super) async fn delete(
    State(shards): State<Shards>,
    name: Name,
) -> Result<Json<Value>, Problem> {
    let name = named(name)?;
    shards.ask_groups(GroupRequest::Delete.to(&name)).await??;
    Ok(Json(json!({ "name": name })))
}
