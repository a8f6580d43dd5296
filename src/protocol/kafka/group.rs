//! What the handlers of consumer groups have in common.

use std::time::Duration;

use super::call::Exchange;
use crate::auth::{Action, Resource};
use crate::codec::kafka::{ResponseError, StrBytes};
use crate::engine::group::{Claim, GroupError, GroupReply, GroupResult, Profile, State};

/// How much of a client's id goes into its member id.
const LONGEST_PREFIX: usize = 255;
/// READ, DESCRIBE and DESCRIBE_CONFIGS; and DELETE, DESCRIBE and both of those for configs.
const OPERATIONS: [(Action, i32); 2] = [
    (Action::Subscribe, 1 << 3 | 1 << 8 | 1 << 10),
    (Action::Administer, 1 << 6 | 1 << 8 | 1 << 10 | 1 << 11),
];

pub fn text(text: impl Into<String>) -> StrBytes {
    StrBytes::from_string(text.into())
}

pub fn owned(text: &Option<StrBytes>) -> Option<String> {
    text.as_deref().map(Into::into)
}

/// `None` for a negative number.
pub fn duration(millis: impl TryInto<u64>) -> Option<Duration> {
    millis.try_into().ok().map(Duration::from_millis)
}

pub fn claim(member: &str, instance: &Option<StrBytes>, epoch: i32) -> Claim {
    Claim { member: member.into(), instance: owned(instance), epoch: (epoch >= 0).then_some(epoch) }
}

pub fn profile(instance: &Option<StrBytes>, exchange: &Exchange<'_, '_>) -> Profile {
    let (client, host) = (exchange.memory.client.clone(), exchange.cx.peer.ip().to_canonical());
    Profile { client, host, instance: owned(instance) }
}

/// Assignors sort members by id, so it begins with the name that the member keeps over a restart.
pub fn new_member_id(profile: &Profile, exchange: &Exchange<'_, '_>) -> String {
    let name = profile.instance.as_ref().unwrap_or(&profile.client);
    let prefix = &name[..name.floor_char_boundary(LONGEST_PREFIX)];
    format!("{prefix}-{}", exchange.cx.environment.unique_name())
}

/// As Java prints an address.
pub fn host(profile: &Profile) -> StrBytes {
    text(format!("/{}", profile.host))
}

pub fn authorized_operations(are_wanted: bool, group: &str, exchange: &Exchange<'_, '_>) -> i32 {
    let allowed = OPERATIONS
        .into_iter()
        .filter(|(action, _)| exchange.cx.pass.permit.allows(*action, Resource::Group, group));
    if are_wanted { allowed.fold(0, |all, (_, bits)| all | bits) } else { i32::MIN }
}

pub fn name_of(state: State) -> &'static str {
    match state {
        State::Empty => "Empty",
        State::Joining => "PreparingRebalance",
        State::Syncing => "CompletingRebalance",
        State::Assigning => "Assigning",
        State::Reconciling => "Reconciling",
        State::Stable => "Stable",
    }
}

/// The error code for each item of a request that the engine answers with `Each`.
pub fn codes(
    result: GroupResult,
    code_of: impl Fn(&GroupError) -> ResponseError,
) -> impl Iterator<Item = i16> {
    let (each, all) = match result {
        Ok(GroupReply::Each(each)) => (each, 0),
        other => (Vec::new(), other.err().map_or(0, |error| code_of(&error).code())),
    };
    let each = each.into_iter().map(move |it| it.err().map_or(0, |error| code_of(&error).code()));
    each.chain(std::iter::repeat(all))
}

pub fn code_of(error: &GroupError) -> ResponseError {
    match error {
        GroupError::BadName => ResponseError::InvalidGroupId,
        GroupError::Denied => ResponseError::GroupAuthorizationFailed,
        GroupError::NameTooLong => ResponseError::InvalidRequest,
        GroupError::NotFound | GroupError::OtherProtocol | GroupError::TetheredMembers => {
            ResponseError::GroupIdNotFound
        }
        GroupError::NotEmpty | GroupError::KafkaMembers => ResponseError::NonEmptyGroup,
        GroupError::UnknownMember => ResponseError::UnknownMemberId,
        GroupError::FencedInstance => ResponseError::FencedInstanceId,
        GroupError::InstanceInUse => ResponseError::UnreleasedInstanceId,
        GroupError::WrongGeneration => ResponseError::IllegalGeneration,
        GroupError::FencedEpoch => ResponseError::FencedMemberEpoch,
        GroupError::StaleEpoch => ResponseError::StaleMemberEpoch,
        GroupError::EpochsUnknown => ResponseError::UnsupportedVersion,
        GroupError::Rebalancing => ResponseError::RebalanceInProgress,
        GroupError::NoCommonProtocol => ResponseError::InconsistentGroupProtocol,
        GroupError::BadSessionTimeout => ResponseError::InvalidSessionTimeout,
        GroupError::BadPattern(_) => ResponseError::InvalidRegularExpression,
        GroupError::NoSuchPartition => ResponseError::UnknownTopicOrPartition,
        GroupError::MetadataTooLong => ResponseError::OffsetMetadataTooLarge,
        GroupError::Subscribed => ResponseError::GroupSubscribedToTopic,
        GroupError::Full(_) => ResponseError::GroupMaxSizeReached,
        GroupError::Transaction(error) => super::error::of_transaction(*error, false),
        GroupError::Unavailable => ResponseError::CoordinatorNotAvailable,
    }
}

/// For the requests of a classic member, which starts afresh if its group is gone.
pub fn classic_code_of(error: &GroupError) -> ResponseError {
    match error {
        GroupError::NotFound => ResponseError::UnknownMemberId,
        GroupError::OtherProtocol | GroupError::TetheredMembers => {
            ResponseError::InconsistentGroupProtocol
        }
        other => code_of(other),
    }
}
