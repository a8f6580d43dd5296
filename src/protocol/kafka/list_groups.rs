//! ListGroups: the groups of every core.

use std::collections::HashSet;

use bytes::Bytes;

use super::call::{Awaited, Exchange, Started, gather};
use super::consumer_protocol::CONSUMER;
use super::group::{self, text};
use crate::auth::Resource;
use crate::codec::kafka::StrBytes;
use crate::codec::kafka::messages::list_groups_response::ListedGroup;
use crate::codec::kafka::messages::{GroupId, ListGroupsRequest, ListGroupsResponse};
use crate::engine::Request;
use crate::engine::group::GroupReply;

/// An empty filter passes all, and case does not count.
fn filter(names: &[StrBytes]) -> impl Fn(&str) -> bool + use<> {
    let names: HashSet<_> = names.iter().map(|name| name.trim().to_ascii_lowercase()).collect();
    move |name| names.is_empty() || names.contains(&name.to_ascii_lowercase())
}

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: ListGroupsRequest = exchange.decode(body)?;
    let (wants_state, wants_type) = (filter(&request.states_filter), filter(&request.types_filter));
    let mut awaited = Awaited::default();
    for core in exchange.cx.environment.placement.all() {
        exchange.ask(awaited.add(0, 0), Request::ListGroups(core));
    }
    gather(ListGroupsResponse::default(), awaited, move |response, _, reply, exchange| {
        let Ok(GroupReply::Listed(listed)) = reply.of_group() else { return };
        for (name, summary) in listed {
            let state = group::name_of(summary.state);
            let group_type = if summary.protocol_type.is_some() { "classic" } else { "consumer" };
            if wants_state(state)
                && wants_type(group_type)
                && exchange.cx.pass.permit.knows(Resource::Group, &name)
            {
                response.groups.push(
                    ListedGroup::default()
                        .with_group_id(GroupId(text(name)))
                        .with_protocol_type(summary.protocol_type.map_or(CONSUMER.into(), text))
                        .with_group_state(state.into())
                        .with_group_type(group_type.into()),
                );
            }
        }
    })
}
