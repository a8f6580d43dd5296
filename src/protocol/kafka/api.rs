//! The APIs that are served. ApiVersions and dispatch read this one table, so they cannot disagree.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::call::{Exchange, Started};
use super::{
    api_versions, create_topics, fetch, find_coordinator, init_producer_id, list_offsets, metadata,
    produce,
};
use crate::codec::kafka::FETCH_VERSIONS;
use crate::codec::kafka::messages::ApiKey;

pub struct Api {
    pub key: ApiKey,
    pub versions: RangeInclusive<i16>,
    /// Decodes a request's body, and asks the engine for what its answer needs.
    pub start: fn(Bytes, &mut Exchange<'_, '_>) -> Started,
}

pub static APIS: [Api; 8] = [
    Api { key: ApiKey::Produce, versions: 3..=11, start: produce::start },
    Api { key: ApiKey::Fetch, versions: FETCH_VERSIONS, start: fetch::start },
    Api { key: ApiKey::ListOffsets, versions: 1..=7, start: list_offsets::start },
    Api { key: ApiKey::Metadata, versions: 0..=12, start: metadata::start },
    Api { key: ApiKey::FindCoordinator, versions: 0..=4, start: find_coordinator::start },
    Api { key: ApiKey::ApiVersions, versions: 0..=4, start: api_versions::start },
    Api { key: ApiKey::CreateTopics, versions: 2..=7, start: create_topics::start },
    Api { key: ApiKey::InitProducerId, versions: 0..=4, start: init_producer_id::start },
];

pub fn find(key: i16) -> Option<&'static Api> {
    APIS.iter().find(|api| api.key as i16 == key)
}
