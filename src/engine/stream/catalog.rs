//! The streams that exist, the queues, and the users. One core decides on each, and every core holds a copy.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Config, ConfigEdit, FILTERS_CONFIG, Settings, StreamError, Topics};
use crate::auth::Policy;
use crate::engine::access::Shadows;
use crate::engine::{Listings, Request};
use crate::log::LogId;

const MAX_NAME_LEN: usize = 249;

/// A stream's number, which no other stream of the data directory has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub stream: StreamId,
    pub index: u32,
}

impl From<PartitionId> for LogId {
    fn from(partition: PartitionId) -> Self {
        LogId { family: partition.stream.0, index: partition.index }
    }
}

impl From<LogId> for PartitionId {
    fn from(log: LogId) -> Self {
        PartitionId { stream: StreamId(log.family), index: log.index }
    }
}

/// What a client asks to have created.
#[derive(Clone, Debug, Default)]
pub struct NewStream {
    pub name: String,
    /// `None` is one.
    pub partitions: Option<u32>,
    pub configs: BTreeMap<String, String>,
    /// Checks everything and creates nothing.
    pub validate_only: bool,
    /// The replication factor that was asked for, if any. There is one copy whatever it says.
    pub copies: u16,
}

#[derive(Clone, Debug)]
pub struct StreamChange {
    pub stream: StreamId,
    pub edit: Edit,
    pub validate_only: bool,
}

#[derive(Clone, Debug)]
pub enum Edit {
    /// To this many partitions.
    Grow(u32),
    Configure {
        from_defaults: bool,
        edits: Vec<(String, ConfigEdit)>,
    },
    Delete,
}

/// A stream as it is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    pub id: StreamId,
    pub uuid: u128,
    pub name: String,
    pub partitions: u32,
    /// Only those that were set.
    pub configs: BTreeMap<String, String>,
}

impl Definition {
    pub(super) fn config_bytes(&self) -> usize {
        self.configs.iter().map(|(name, value)| name.len() + value.len()).sum()
    }
}

/// A definition, and what follows from it.
#[derive(Debug)]
pub struct Stream {
    pub definition: Definition,
    pub settings: Settings,
    pub topics: Topics,
}

impl Stream {
    pub fn new(definition: Definition) -> Result<Self, StreamError> {
        check_name(&definition.name)?;
        let settings = Settings::parse(&definition.configs)?;
        let filters = definition.configs.get(FILTERS_CONFIG).map(String::as_str);
        let topics =
            Topics::new(&definition.name, filters, settings.policy.compaction.is_some())
                .map_err(|reason| StreamError::BadConfig(format!("{FILTERS_CONFIG}: {reason}")))?;
        Ok(Self { definition, settings, topics })
    }

    pub fn change(&self, edit: Edit, validate_only: bool) -> Request {
        Request::ChangeStream(Box::new(StreamChange { stream: self.id(), edit, validate_only }))
    }

    pub(super) fn configured(
        &self,
        from_defaults: bool,
        edits: Vec<(String, ConfigEdit)>,
    ) -> Result<Self, StreamError> {
        let mut definition = self.definition.clone();
        definition.configs.retain(|_, _| !from_defaults);
        let names_filters = edits.iter().any(|(name, _)| name == FILTERS_CONFIG);
        for (name, edit) in edits {
            let old = definition.configs.remove(&name);
            // As in Kafka, a config that does not exist can be reset.
            if matches!(edit, ConfigEdit::Reset) {
                continue;
            }
            let new = edit.apply(Config::named(&name)?, old.as_deref())?;
            definition.configs.extend(new.map(|value| (name, value)));
        }
        let mut new = Self::new(definition)?;
        // A change of its cleanup policy must not begin to show its records to every subscriber.
        if !names_filters && self.topics.filters.is_empty() && !new.topics.filters.is_empty() {
            new.definition.configs.insert(FILTERS_CONFIG.into(), super::topics::NO_FILTER.into());
            new = Self::new(new.definition)?;
        }
        Ok(new)
    }

    /// Whether both have each message in the same partition, and publish each record on the same topic.
    pub(super) fn places_like(&self, other: &Self) -> bool {
        let way = |stream: &Self| {
            (stream.definition.partitions, stream.settings.policy.compaction.is_some())
        };
        self.topics == other.topics && way(self) == way(other)
    }

    pub fn id(&self) -> StreamId {
        self.definition.id
    }

    pub fn name(&self) -> &str {
        &self.definition.name
    }

    /// Kafka's topic id.
    pub fn uuid(&self) -> Uuid {
        Uuid::from_u128(self.definition.uuid)
    }

    pub fn partition(&self, index: u32) -> Option<PartitionId> {
        (index < self.definition.partitions).then_some(PartitionId { stream: self.id(), index })
    }

    pub fn partitions(&self) -> impl ExactSizeIterator<Item = PartitionId> + use<> {
        let stream = self.id();
        (0..self.definition.partitions).map(move |index| PartitionId { stream, index })
    }
}

pub fn check_name(name: &str) -> Result<(), StreamError> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let valid = (1..=MAX_NAME_LEN).contains(&name.len())
        && name.bytes().all(legal)
        && !matches!(name, "." | "..");
    if valid { Ok(()) } else { Err(StreamError::BadName) }
}

#[derive(Debug, Default)]
pub struct Catalog {
    /// The data directory's lasting identity, which Kafka clients see as the cluster id.
    pub cluster: Uuid,
    pub queues: Listings,
    pub policy: Arc<Policy>,
    pub(in crate::engine) shadows: Shadows,
    by_name: BTreeMap<String, Arc<Stream>>,
    by_id: BTreeMap<StreamId, Arc<Stream>>,
    by_uuid: BTreeMap<Uuid, Arc<Stream>>,
    version: u64,
}

impl Catalog {
    pub fn insert(&mut self, stream: Arc<Stream>) {
        self.version += 1;
        self.by_name.insert(stream.name().to_owned(), stream.clone());
        self.by_uuid.insert(stream.uuid(), stream.clone());
        self.by_id.insert(stream.id(), stream);
    }

    pub fn remove(&mut self, id: StreamId) -> Option<Arc<Stream>> {
        let stream = self.by_id.remove(&id)?;
        self.version += 1;
        self.by_name.remove(stream.name());
        self.by_uuid.remove(&stream.uuid());
        Some(stream)
    }

    /// It changes whenever this copy does.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn by_name(&self, name: &str) -> Option<&Arc<Stream>> {
        self.by_name.get(name)
    }

    pub fn by_id(&self, id: StreamId) -> Option<&Arc<Stream>> {
        self.by_id.get(&id)
    }

    pub fn by_uuid(&self, uuid: Uuid) -> Option<&Arc<Stream>> {
        self.by_uuid.get(&uuid)
    }

    /// In order of name, from `first` on.
    pub fn streams_from(&self, first: &str) -> impl Iterator<Item = &Arc<Stream>> {
        self.by_name.range::<str, _>((Bound::Included(first), Bound::Unbounded)).map(|(_, it)| it)
    }

    /// In order of name.
    pub fn streams(&self) -> impl Iterator<Item = &Arc<Stream>> {
        self.by_name.values()
    }
}
