//! DescribeGroups and ConsumerGroupDescribe. Each knows only the groups of its own protocol, and a
//! client that is told of no such group tries the other.

use std::collections::HashSet;

use bytes::Bytes;

use super::call::{Awaited, Exchange, Started, gather};
use super::consumer_group_heartbeat::STEP_OUT;
use super::group::{self, text};
use super::{cluster, consumer_protocol, error};
use crate::codec::kafka::ResponseError;
use crate::codec::kafka::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DescribeGroupsRequest,
    DescribeGroupsResponse, TopicName, consumer_group_describe_response as managed,
    describe_groups_response as classic,
};
use crate::engine::group::{
    Assignment, ClassicMember, Description, GroupError, GroupReply, GroupRequest, ManagedMember,
    Members, State, TetheredMember,
};

const CONSUMER_MEMBER: i8 = 1;

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: DescribeGroupsRequest = exchange.decode(body)?;
    let are_wanted = request.include_authorized_operations;
    let (mut response, mut awaited, mut seen) =
        (DescribeGroupsResponse::default(), Awaited::default(), HashSet::new());
    for id in request.groups.into_iter().filter(|id| seen.insert(id.clone())) {
        exchange.ask(awaited.add(response.groups.len(), 0), GroupRequest::Describe.to(&id));
        let operations = group::authorized_operations(are_wanted, &id, exchange);
        let described = classic::DescribedGroup::default().with_group_id(id);
        response.groups.push(described.with_authorized_operations(operations));
    }
    gather(response, awaited, |response, (at, _), reply, _| {
        let described = &mut response.groups[at];
        match reply.of_group() {
            Ok(GroupReply::Described(Description {
                summary,
                strategy,
                members: members @ (Members::Classic(_) | Members::Tethered(_)),
                ..
            })) => {
                described.group_state = group::name_of(summary.state).into();
                described.protocol_type = text(summary.protocol_type.unwrap_or_default());
                described.protocol_data = text(strategy);
                described.members = as_classic(members).into_iter().map(classic_member).collect();
            }
            Ok(_) | Err(GroupError::NotFound) => described.group_state = "Dead".into(),
            Err(error) => described.error_code = group::code_of(&error).code(),
        }
    })
}

/// Tethered members appear as the consumers of a classic group would.
fn as_classic(members: Members) -> Vec<ClassicMember> {
    let disguise = |TetheredMember { id, profile, stream, partitions }| ClassicMember {
        id,
        profile,
        metadata: consumer_protocol::subscription(stream.name()),
        assignment: consumer_protocol::assignment(stream.name(), &partitions),
    };
    match members {
        Members::Classic(members) => members,
        Members::Tethered(members) => members.into_iter().map(disguise).collect(),
        Members::Managed(_) => Vec::new(),
    }
}

fn classic_member(member: ClassicMember) -> classic::DescribedGroupMember {
    classic::DescribedGroupMember::default()
        .with_member_id(text(member.id))
        .with_client_host(group::host(&member.profile))
        .with_client_id(text(member.profile.client))
        .with_group_instance_id(member.profile.instance.map(text))
        .with_member_metadata(member.metadata.into())
        .with_member_assignment(member.assignment.into())
}

pub fn start_managed(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: ConsumerGroupDescribeRequest = exchange.decode(body)?;
    let are_wanted = request.include_authorized_operations;
    let (mut response, mut awaited, mut seen) =
        (ConsumerGroupDescribeResponse::default(), Awaited::default(), HashSet::new());
    for id in request.group_ids.into_iter().filter(|id| seen.insert(id.clone())) {
        let mut described = managed::DescribedGroup::default();
        if id.is_empty() {
            described.error_code = ResponseError::InvalidGroupId.code();
        } else {
            exchange.ask(awaited.add(response.groups.len(), 0), GroupRequest::Describe.to(&id));
        }
        response.groups.push(described.with_group_id(id));
    }
    gather(response, awaited, move |response, (at, _), reply, exchange| {
        let described = &mut response.groups[at];
        match reply.of_group() {
            Ok(GroupReply::Described(Description {
                summary,
                epoch,
                strategy,
                members: Members::Managed(members),
            })) => {
                described.group_state = group::name_of(summary.state).into();
                described.group_epoch =
                    epoch.saturating_add((summary.state == State::Assigning).into());
                (described.assignment_epoch, described.assignor_name) = (epoch, text(strategy));
                described.members = members.into_iter().map(managed_member).collect();
                described.authorized_operations =
                    group::authorized_operations(are_wanted, &described.group_id, exchange);
            }
            other => {
                let error = other.err().unwrap_or(GroupError::OtherProtocol);
                described.error_code = group::code_of(&error).code();
                described.error_message = error::message(error);
            }
        }
    })
}

fn managed_member(member: ManagedMember) -> managed::Member {
    let names = member.subscription.streams.into_iter().map(|name| TopicName(text(name)));
    managed::Member::default()
        .with_member_id(text(member.id))
        .with_client_host(group::host(&member.profile))
        .with_client_id(text(member.profile.client))
        .with_instance_id(member.profile.instance.map(text))
        .with_rack_id(member.rack.map(text))
        .with_member_epoch(member.epoch.unwrap_or(STEP_OUT))
        .with_subscribed_topic_names(names.collect())
        .with_subscribed_topic_regex(Some(text(member.subscription.pattern.unwrap_or_default())))
        .with_assignment(assignment(member.assigned))
        .with_target_assignment(assignment(member.target))
        .with_member_type(CONSUMER_MEMBER)
}

fn assignment(streams: Assignment) -> managed::Assignment {
    let topics = streams.into_iter().map(|(stream, indexes)| {
        managed::TopicPartitions::default()
            .with_topic_id(stream.uuid())
            .with_topic_name(cluster::name_of(&stream))
            .with_partitions(indexes.into_iter().map(u32::cast_signed).collect())
    });
    managed::Assignment::default().with_topic_partitions(topics.collect())
}
