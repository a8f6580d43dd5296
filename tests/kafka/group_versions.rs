//! One use of each version of each API of consumer groups. The topic `t` must exist.

use super::client::*;
use crate::support::groups::{Classic, Groups, Managed, fetch_request, outsider};
use crate::support::kafka::Kafka;
use crate::support::transactor::Transactor;

const T: (&str, i32) = ("t", 0);

/// `None` if the API is not one of these.
pub fn groups_work(broker: &mut impl Kafka, key: ApiKey, version: i16) -> Option<bool> {
    let group = &format!("{key:?}-{version}");
    Some(match key {
        ApiKey::JoinGroup => join_works(broker, group, version),
        ApiKey::SyncGroup | ApiKey::Heartbeat | ApiKey::LeaveGroup | ApiKey::DescribeGroups => {
            // They share a group, to wait only once for it to gather.
            let member = Classic::new(&format!("{key:?}"), "t").with_instance("i");
            classic_works(broker, member, key, version)
        }
        ApiKey::ConsumerGroupHeartbeat => {
            let mut member = Managed::new(group, if version == 0 { "" } else { "m" }, &["t"]);
            member.take(broker.call(version, &member.request()).unwrap()).unwrap();
            member.heartbeat(broker) == Ok(vec![vec![0]])
        }
        ApiKey::ConsumerGroupDescribe => {
            Managed::new(group, "m", &["t"]).heartbeat(broker).unwrap();
            let ids = vec![text(group).into()];
            let request = ConsumerGroupDescribeRequest::default().with_group_ids(ids);
            let response = broker.call(version, &request).unwrap();
            **response.groups[0].members[0].assignment.topic_partitions[0].topic_name == *"t"
        }
        _ => return offsets_work(broker, group, key, version),
    })
}

fn join_works(broker: &mut impl Kafka, group: &str, version: i16) -> bool {
    let mut member = Classic::new(group, "t");
    let mut join = || member.take_join(broker.call(version, &member.join_request()).unwrap());
    let is_invited = version < 4 || join() == Err(ResponseError::MemberIdRequired);
    is_invited && join().unwrap().members[0].metadata == member.offers[0].1
}

fn classic_works(broker: &mut impl Kafka, member: Classic, key: ApiKey, version: i16) -> bool {
    let mut member = member.alone(broker, b"share");
    member.me.instance = member.me.instance.filter(|_| version >= 3);
    let Classic { me, .. } = &member;
    match key {
        ApiKey::SyncGroup => {
            broker.call(version, &member.sync_request(&[])).unwrap().assignment == "share"
        }
        ApiKey::Heartbeat => {
            broker.call(version, &member.heartbeat_request()).unwrap().error_code == 0
        }
        ApiKey::LeaveGroup => {
            let mut request = member.leave_request();
            if version < 3 {
                request.member_id = request.members.remove(0).member_id;
            }
            broker.call(version, &request).unwrap().error_code == 0
                && member.heartbeat(broker) == Err(ResponseError::UnknownMemberId)
        }
        _ => {
            let request =
                DescribeGroupsRequest::default().with_groups(vec![text(&me.group).into()]);
            let request = request.with_include_authorized_operations(version >= 3);
            broker.call(version, &request).unwrap().groups[0].members[0].member_assignment
                == "share"
        }
    }
}

fn offsets_work(broker: &mut impl Kafka, group: &str, key: ApiKey, version: i16) -> Option<bool> {
    let me = outsider(group);
    me.commit(broker, T, 1).unwrap();
    Some(match key {
        ApiKey::OffsetCommit => {
            broker.call(version, &me.commit_request(&[(T, 2)])).unwrap();
            broker.offset(group, T) == 2
        }
        ApiKey::TxnOffsetCommit => {
            let producer = Transactor::init(broker, "offsets", 60_000).unwrap();
            me.enlist(broker, &producer).unwrap();
            broker.call(version, &me.txn_commit_request(&producer, T, 2)).unwrap();
            producer.end(broker, true).is_ok() && broker.offset(group, T) == 2
        }
        ApiKey::OffsetFetch if version < 8 => {
            let response = broker.call(version, &fetch_request(group, &[T])).unwrap();
            response.topics[0].partitions[0].committed_offset == 1
        }
        ApiKey::OffsetFetch => {
            let all = offset_fetch_request::OffsetFetchRequestGroup::default().with_topics(None);
            let groups = vec![all.with_group_id(text(group).into())];
            let response = broker.call(version, &OffsetFetchRequest::default().with_groups(groups));
            response.unwrap().groups[0].topics[0].partitions[0].committed_offset == 1
        }
        ApiKey::OffsetDelete => {
            broker.delete_offset(group, T).is_ok() && broker.offset(group, T) == -1
        }
        ApiKey::ListGroups => {
            let listed = broker.call(version, &ListGroupsRequest::default()).unwrap().groups;
            listed.iter().any(|listed| **listed.group_id == *group)
        }
        ApiKey::DeleteGroups => {
            let request =
                DeleteGroupsRequest::default().with_groups_names(vec![text(group).into()]);
            broker.call(version, &request).unwrap().results[0].error_code == 0
                && broker.offset(group, T) == -1
        }
        _ => return None,
    })
}
