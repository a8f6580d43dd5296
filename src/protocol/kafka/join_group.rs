//! JoinGroup: a classic member's way into a generation.

use bytes::Bytes;

use super::call::{Call, Exchange, Started, answer};
use super::consumer_protocol::{CONSUMER, subscribed_topics};
use super::group::{self, text};
use super::output::Response;
use crate::codec::kafka::messages::join_group_response::JoinGroupResponseMember;
use crate::codec::kafka::messages::{GroupId, JoinGroupRequest, JoinGroupResponse};
use crate::codec::kafka::{ResponseError, StrBytes};
use crate::engine::Reply;
use crate::engine::group::{
    GroupReply, GroupRequest, GroupResult, Join, Joined, Offer, Reads, Standing, Terms,
};
use crate::protocol::Hangup;

const MEMBER_ID_REQUIRED_SINCE: i16 = 4;
const NULL_PROTOCOL_SINCE: i16 = 7;
const SKIP_ASSIGNMENT_SINCE: i16 = 9;

struct JoinGroup {
    group: String,
    member: String,
    standing: Standing,
    result: Option<GroupResult>,
}

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: JoinGroupRequest = exchange.decode(body)?;
    if request.group_id.is_empty() {
        return answer(refusal(ResponseError::InvalidGroupId, request.member_id, exchange.version));
    }
    let profile = group::profile(&request.group_instance_id, exchange);
    let standing = match request.member_id.is_empty() {
        false => Standing::Known,
        true if exchange.version >= MEMBER_ID_REQUIRED_SINCE => Standing::ToBeInvited,
        true => Standing::New,
    };
    let member = match standing {
        Standing::Known => request.member_id.to_string(),
        _ => group::new_member_id(&profile, exchange),
    };
    let session_timeout = group::duration(request.session_timeout_ms).unwrap_or_default();
    let offers = (request.protocols.iter())
        .map(|offer| Offer { protocol: offer.name.to_string(), metadata: offer.metadata.to_vec() });
    let terms = Terms {
        profile,
        session_timeout,
        rebalance_timeout: group::duration(request.rebalance_timeout_ms).unwrap_or(session_timeout),
        offers: offers.collect(),
        reads: reads(&request, exchange.cx.environment.limits.partitions as usize),
    };
    let join = Join {
        member: member.clone(),
        standing,
        protocol_type: request.protocol_type.to_string(),
        terms,
        can_skip_assignment: exchange.version >= SKIP_ASSIGNMENT_SINCE,
    };
    let GroupId(group) = request.group_id;
    exchange.ask(0, GroupRequest::Join(join).to(&group));
    Ok(Box::new(JoinGroup { group: group.to_string(), member, standing, result: None }))
}

/// A consumer names the same topics in each of its offers.
fn reads(request: &JoinGroupRequest, most: usize) -> Reads {
    if *request.protocol_type != *CONSUMER {
        return Reads::Opaque;
    }
    let topics = request.protocols.first().and_then(|it| subscribed_topics(&it.metadata, most));
    topics.map_or(Reads::Unknown, |it| Reads::Streams(it.into_iter().map(Into::into).collect()))
}

fn refusal(error: ResponseError, member: StrBytes, version: i16) -> JoinGroupResponse {
    JoinGroupResponse::default()
        .with_error_code(error.code())
        .with_protocol_name((version < NULL_PROTOCOL_SINCE).then(StrBytes::default))
        .with_member_id(member)
}

fn welcome(joined: Joined, member: StrBytes) -> JoinGroupResponse {
    let members = joined.members.into_iter().map(|member| {
        JoinGroupResponseMember::default()
            .with_member_id(text(member.id))
            .with_group_instance_id(member.profile.instance.map(text))
            .with_metadata(member.metadata.into())
    });
    JoinGroupResponse::default()
        .with_generation_id(joined.generation)
        .with_protocol_type(Some(text(joined.protocol_type)))
        .with_protocol_name(Some(text(joined.protocol)))
        .with_leader(text(joined.leader))
        .with_skip_assignment(joined.skips_assignment)
        .with_member_id(member)
        .with_members(members.collect())
}

impl Call for JoinGroup {
    fn reply(&mut self, _: usize, reply: Reply, _: &mut Exchange<'_, '_>) {
        self.result = Some(reply.of_group());
    }

    /// It has no deadline, so its connection is closing.
    fn expire(&mut self, exchange: &mut Exchange<'_, '_>) {
        exchange.ask(0, GroupRequest::Abandon(self.member.clone()).to(&self.group));
    }

    fn is_ready(&self) -> bool {
        self.result.is_some()
    }

    fn respond(self: Box<Self>, response: Response<'_, '_>) -> Result<(), Hangup> {
        let (member, version) = (text(self.member), response.version);
        response.send(&match self.result.expect("it is ready") {
            Ok(GroupReply::Joined(joined)) => welcome(joined, member),
            Ok(_) => refusal(ResponseError::MemberIdRequired, member, version),
            Err(error) => {
                let own = (self.standing == Standing::Known).then_some(member);
                refusal(group::classic_code_of(&error), own.unwrap_or_default(), version)
            }
        })
    }
}
