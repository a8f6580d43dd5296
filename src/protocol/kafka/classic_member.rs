//! SyncGroup, Heartbeat and LeaveGroup: what a classic member asks once it has joined.

use bytes::Bytes;

use super::call::{Awaited, Exchange, Started, answer, ask_once, gather};
use super::group::{claim, classic_code_of, codes, owned, text};
use crate::codec::kafka::ResponseError;
use crate::codec::kafka::messages::leave_group_response::MemberResponse;
use crate::codec::kafka::messages::{
    HeartbeatRequest, HeartbeatResponse, LeaveGroupRequest, LeaveGroupResponse, SyncGroupRequest,
    SyncGroupResponse,
};
use crate::engine::group::{GroupError, GroupReply, GroupRequest, SyncUp};

const SEVERAL_LEAVE_SINCE: i16 = 3;
const NO_GENERATION: i32 = -1;

pub fn start_sync(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: SyncGroupRequest = exchange.decode(body)?;
    if request.group_id.is_empty() {
        let code = ResponseError::InvalidGroupId.code();
        return answer(SyncGroupResponse::default().with_error_code(code));
    }
    let assignments = request.assignments.iter();
    let sync = SyncUp {
        claim: claim(&request.member_id, &request.group_instance_id, request.generation_id),
        protocol_type: owned(&request.protocol_type),
        protocol: owned(&request.protocol_name),
        assignments: assignments
            .map(|each| (each.member_id.to_string(), each.assignment.to_vec()))
            .collect(),
    };
    let asked = GroupRequest::Sync(sync).to(&request.group_id);
    ask_once(exchange, asked, |response: &mut SyncGroupResponse, reply, _| match reply.of_group() {
        Ok(GroupReply::Synced(synced)) => {
            response.protocol_type = Some(text(synced.protocol_type));
            response.protocol_name = Some(text(synced.protocol));
            response.assignment = synced.assignment.into();
        }
        Ok(other) => unreachable!("a sync is not answered with {other:?}"),
        Err(error) => response.error_code = classic_code_of(&error).code(),
    })
}

pub fn start_heartbeat(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: HeartbeatRequest = exchange.decode(body)?;
    if request.group_id.is_empty() {
        let code = ResponseError::InvalidGroupId.code();
        return answer(HeartbeatResponse::default().with_error_code(code));
    }
    let claim = claim(&request.member_id, &request.group_instance_id, request.generation_id);
    let asked = GroupRequest::Heartbeat(claim).to(&request.group_id);
    ask_once(exchange, asked, |response: &mut HeartbeatResponse, reply, _| {
        response.error_code = reply.of_group().err().map_or(0, |it| classic_code_of(&it).code());
    })
}

pub fn start_leave(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: LeaveGroupRequest = exchange.decode(body)?;
    let mut response = LeaveGroupResponse::default();
    if request.group_id.is_empty() {
        return answer(response.with_error_code(ResponseError::InvalidGroupId.code()));
    }
    let (mut claims, is_single) = (Vec::new(), exchange.version < SEVERAL_LEAVE_SINCE);
    claims.extend(is_single.then(|| claim(&request.member_id, &None, NO_GENERATION)));
    for member in request.members {
        claims.push(claim(&member.member_id, &member.group_instance_id, NO_GENERATION));
        let named = MemberResponse::default().with_member_id(member.member_id);
        response.members.push(named.with_group_instance_id(member.group_instance_id));
    }
    let mut awaited = Awaited::default();
    exchange.ask(awaited.add(0, 0), GroupRequest::Leave(claims).to(&request.group_id));
    gather(response, awaited, move |response, _, reply, _| {
        let result = reply.of_group();
        let is_for_all = matches!(
            result,
            Err(GroupError::Unavailable | GroupError::BadName | GroupError::Denied)
        );
        let mut codes = codes(result, classic_code_of);
        if is_single || is_for_all {
            (response.error_code, response.members) = (codes.next().unwrap_or(0), Vec::new());
        }
        response.members.iter_mut().zip(codes).for_each(|(member, code)| member.error_code = code);
    })
}
