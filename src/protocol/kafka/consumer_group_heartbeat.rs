//! ConsumerGroupHeartbeat: all that a member of the newer group protocol says (KIP-848).

use bytes::Bytes;

use super::call::{Exchange, Started, answer, ask_once};
use super::error::{self, Refusal};
use super::group::{self, owned, text};
use crate::codec::kafka::messages::consumer_group_heartbeat_response::{
    Assignment, TopicPartitions,
};
use crate::codec::kafka::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};
use crate::codec::kafka::{ResponseError, StrBytes};
use crate::engine::group::{Assignor, Direction, GroupReply, GroupRequest, Intent, Report};

const CLIENT_MAKES_ID_SINCE: i16 = 1;
const JOIN: i32 = 0;
const LEAVE: i32 = -1;
pub const STEP_OUT: i32 = -2;

pub fn start(body: Bytes, exchange: &mut Exchange<'_, '_>) -> Started {
    let request: ConsumerGroupHeartbeatRequest = exchange.decode(body)?;
    let report = match report(&request, exchange) {
        Ok(report) => report,
        Err(refusal) => {
            let (code, message) = error::refuse(refusal);
            let response = ConsumerGroupHeartbeatResponse::default().with_error_code(code);
            return answer(response.with_error_message(message));
        }
    };
    let (member, epoch) = (text(&report.member), request.member_epoch);
    let asked = GroupRequest::Report(report).to(&request.group_id);
    ask_once(exchange, asked, move |response: &mut ConsumerGroupHeartbeatResponse, reply, _| {
        match reply.of_group() {
            Ok(reply) => {
                (response.member_id, response.member_epoch) = (Some(member.clone()), epoch);
                if let GroupReply::Directed(direction) = reply {
                    direct(direction, response);
                }
            }
            Err(error) => {
                response.error_code = group::code_of(&error).code();
                response.error_message = error::message(error);
            }
        }
    })
}

fn intent(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Result<Intent, &'static str> {
    let is_blank = |text: &StrBytes| text.trim().is_empty();
    let needs_id = request.member_epoch != JOIN || version >= CLIENT_MAKES_ID_SINCE;
    let has_subscription =
        request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    match request.member_epoch {
        _ if needs_id && is_blank(&request.member_id) => Err("the member id is empty"),
        _ if is_blank(&request.group_id) => Err("the group id is empty"),
        _ if request.instance_id.as_ref().is_some_and(is_blank) => Err("the instance id is empty"),
        _ if request.rack_id.as_ref().is_some_and(is_blank) => Err("the rack id is empty"),
        JOIN if request.rebalance_timeout_ms < 0 => Err("a join needs a rebalance timeout"),
        JOIN if request.topic_partitions.as_ref().is_none_or(|owned| !owned.is_empty()) => {
            Err("a join needs an empty list of partitions")
        }
        JOIN if !has_subscription => Err("a join needs topic names or a pattern"),
        JOIN => Ok(Intent::Join),
        LEAVE => Ok(Intent::Leave),
        STEP_OUT if request.instance_id.is_some() => Ok(Intent::StepOut),
        STEP_OUT => Err("only a member with an instance id can leave for a while"),
        epoch @ 1.. => Ok(Intent::Stay(epoch)),
        _ => Err("the member epoch is not valid"),
    }
}

fn report(
    request: &ConsumerGroupHeartbeatRequest,
    exchange: &Exchange<'_, '_>,
) -> Result<Report, Refusal> {
    const NO_SUCH_ASSIGNOR: Refusal =
        (ResponseError::UnsupportedAssignor, "the broker's assignors are uniform and range");
    let intent =
        intent(request, exchange.version).map_err(|why| (ResponseError::InvalidRequest, why))?;
    let named =
        |name| Assignor::ALL.into_iter().find(|it| it.name() == name).ok_or(NO_SUCH_ASSIGNOR);
    let profile = group::profile(&request.instance_id, exchange);
    let partitions = request.topic_partitions.as_ref().map(|topics| {
        let indexes = |indexes: &[i32]| indexes.iter().map(|it| it.cast_unsigned()).collect();
        topics.iter().map(|topic| (topic.topic_id, indexes(&topic.partitions))).collect()
    });
    Ok(Report {
        member: match request.member_id.is_empty() {
            true => group::new_member_id(&profile, exchange),
            false => request.member_id.to_string(),
        },
        intent,
        profile,
        rack: owned(&request.rack_id),
        rebalance_timeout: group::duration(request.rebalance_timeout_ms),
        streams: (request.subscribed_topic_names.as_ref())
            .map(|names| names.iter().map(|name| name.to_string()).collect()),
        pattern: owned(&request.subscribed_topic_regex),
        assignor: request.server_assignor.as_deref().map(named).transpose()?,
        owned: partitions,
    })
}

fn direct(direction: Direction, response: &mut ConsumerGroupHeartbeatResponse) {
    response.member_epoch = direction.epoch;
    response.heartbeat_interval_ms = direction.interval.as_millis() as i32;
    response.assignment = direction.assignment.map(|streams| {
        let topics = streams.into_iter().map(|(stream, indexes)| {
            let indexes = indexes.into_iter().map(u32::cast_signed).collect();
            TopicPartitions::default().with_topic_id(stream.uuid()).with_partitions(indexes)
        });
        Assignment::default().with_topic_partitions(topics.collect())
    });
}
