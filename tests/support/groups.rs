//! Members of consumer groups, of both protocols, that a test drives step by step.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes};
use tercet::unstable::codec::kafka::messages::join_group_request::JoinGroupRequestProtocol;
use tercet::unstable::codec::kafka::messages::leave_group_request::MemberIdentity;
use tercet::unstable::codec::kafka::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use tercet::unstable::codec::kafka::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use tercet::unstable::codec::kafka::messages::offset_fetch_request::OffsetFetchRequestTopic;
use tercet::unstable::codec::kafka::messages::sync_group_request::SyncGroupRequestAssignment;
use tercet::unstable::codec::kafka::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use tercet::unstable::codec::kafka::messages::*;

use super::kafka::{Answer, Kafka, Partition, ResponseError, checked, text};
use super::transactor::Transactor;

pub const SESSION_MS: i32 = 10_000;
pub const REBALANCE_MS: i32 = 30_000;
pub const NO_OFFSET: i64 = -1;

/// Who commits: a member of either protocol, or somebody outside the group.
#[derive(Clone, Debug)]
pub struct Identity {
    pub group: String,
    pub id: String,
    pub instance: Option<&'static str>,
    /// Its generation or its member epoch.
    pub epoch: i32,
}

pub fn outsider(group: &str) -> Identity {
    Identity { group: group.into(), id: String::new(), instance: None, epoch: -1 }
}

impl Identity {
    pub fn commit_request(&self, offsets: &[(Partition<'_>, i64)]) -> OffsetCommitRequest {
        let topic = |&((name, index), offset): &(Partition<'_>, i64)| {
            let partition = OffsetCommitRequestPartition::default().with_partition_index(index);
            let topic = OffsetCommitRequestTopic::default().with_name(text(name).into());
            topic.with_partitions(vec![partition.with_committed_offset(offset)])
        };
        OffsetCommitRequest::default()
            .with_group_id(text(&self.group).into())
            .with_member_id(text(&self.id))
            .with_group_instance_id(self.instance.map(text))
            .with_generation_id_or_member_epoch(self.epoch)
            .with_topics(offsets.iter().map(topic).collect())
    }

    pub fn commit(&self, broker: &mut impl Kafka, at: Partition<'_>, offset: i64) -> Answer<()> {
        let response = broker.call(9, &self.commit_request(&[(at, offset)]))?;
        checked(response.topics[0].partitions[0].error_code)
    }

    pub fn txn_commit_request(
        &self,
        producer: &Transactor,
        (name, index): Partition<'_>,
        offset: i64,
    ) -> TxnOffsetCommitRequest {
        let partition = TxnOffsetCommitRequestPartition::default().with_partition_index(index);
        let topic = TxnOffsetCommitRequestTopic::default().with_name(text(name).into());
        TxnOffsetCommitRequest::default()
            .with_transactional_id(text(producer.id).into())
            .with_producer_id(ProducerId(producer.producer))
            .with_producer_epoch(producer.epoch)
            .with_group_id(text(&self.group).into())
            .with_member_id(text(&self.id))
            .with_group_instance_id(self.instance.map(text))
            .with_generation_id(self.epoch)
            .with_topics(vec![topic.with_partitions(vec![partition.with_committed_offset(offset)])])
    }

    pub fn enlist(&self, broker: &mut impl Kafka, producer: &Transactor) -> Answer<()> {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(text(producer.id).into())
            .with_producer_id(ProducerId(producer.producer))
            .with_producer_epoch(producer.epoch)
            .with_group_id(text(&self.group).into());
        checked(broker.call(3, &request)?.error_code)
    }

    /// Adds the group to the producer's transaction, and commits within that.
    pub fn commit_in(
        &self,
        broker: &mut impl Kafka,
        producer: &Transactor,
        at: Partition<'_>,
        offset: i64,
    ) -> Answer<()> {
        self.enlist(broker, producer)?;
        let response = broker.call(3, &self.txn_commit_request(producer, at, offset))?;
        checked(response.topics[0].partitions[0].error_code)
    }
}

pub fn fetch_request(group: &str, partitions: &[Partition<'_>]) -> OffsetFetchRequest {
    let topic = |&(name, index): &Partition<'_>| {
        let topic = OffsetFetchRequestTopic::default().with_name(text(name).into());
        topic.with_partition_indexes(vec![index])
    };
    let topics = Some(partitions.iter().map(topic).collect());
    OffsetFetchRequest::default().with_group_id(text(group).into()).with_topics(topics)
}

/// What is asked of a group from outside it.
pub trait Groups: Kafka + Sized {
    fn fetch_offset(&mut self, group: &str, at: Partition<'_>, is_stable: bool) -> Answer<i64> {
        let response = self.call(7, &fetch_request(group, &[at]).with_require_stable(is_stable))?;
        checked(response.error_code)?;
        let found = &response.topics[0].partitions[0];
        checked(found.error_code).map(|()| found.committed_offset)
    }

    fn offset(&mut self, group: &str, at: Partition<'_>) -> i64 {
        self.fetch_offset(group, at, true).unwrap()
    }

    fn delete_offset(&mut self, group: &str, (name, index): Partition<'_>) -> Answer<()> {
        let partition = OffsetDeleteRequestPartition::default().with_partition_index(index);
        let topic = OffsetDeleteRequestTopic::default().with_name(text(name).into());
        let request = OffsetDeleteRequest::default().with_group_id(text(group).into());
        let response =
            self.call(0, &request.with_topics(vec![topic.with_partitions(vec![partition])]))?;
        checked(response.error_code)
            .and_then(|()| checked(response.topics[0].partitions[0].error_code))
    }

    fn delete_group(&mut self, group: &str) -> Answer<()> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![text(group).into()]);
        checked(self.call(2, &request)?.results[0].error_code)
    }

    fn describe_classic(&mut self, group: &str) -> describe_groups_response::DescribedGroup {
        let request = DescribeGroupsRequest::default().with_groups(vec![text(group).into()]);
        self.call(5, &request).unwrap().groups.remove(0)
    }

    fn describe_managed(
        &mut self,
        group: &str,
    ) -> Answer<consumer_group_describe_response::DescribedGroup> {
        let ids = vec![text(group).into()];
        let mut response =
            self.call(1, &ConsumerGroupDescribeRequest::default().with_group_ids(ids))?;
        checked(response.groups[0].error_code).map(|()| response.groups.remove(0))
    }

    /// The name and state of each that passes the filters.
    fn list_groups(&mut self, states: &[&str], types: &[&str]) -> BTreeMap<String, String> {
        let [states, types] =
            [states, types].map(|names| names.iter().map(|it| text(it)).collect());
        let request =
            ListGroupsRequest::default().with_states_filter(states).with_types_filter(types);
        let listed = self.call(5, &request).unwrap().groups.into_iter();
        listed.map(|it| (it.group_id.to_string(), it.group_state.to_string())).collect()
    }
}

impl<T: Kafka> Groups for T {}

/// A consumer's metadata for one topic or, given partitions, its assignment.
pub fn consumer_bytes(topic: &str, partitions: Option<&[i32]>) -> Bytes {
    let mut out = vec![0, 0, 0, 0, 0, 1];
    out.put_u16(topic.len() as u16);
    out.put(topic.as_bytes());
    if let Some(partitions) = partitions {
        out.put_u32(partitions.len() as u32);
        partitions.iter().for_each(|index| out.put_i32(*index));
    }
    out.put_i32(-1);
    out.into()
}

#[derive(Clone, Debug)]
pub struct Classic {
    pub me: Identity,
    pub protocol_type: &'static str,
    pub offers: Vec<(&'static str, Bytes)>,
    pub session_ms: i32,
}

impl Classic {
    pub fn new(group: &str, topic: &str) -> Self {
        let offers = vec![("range", consumer_bytes(topic, None))];
        Self { me: outsider(group), protocol_type: "consumer", offers, session_ms: SESSION_MS }
    }

    pub fn with_instance(mut self, instance: &'static str) -> Self {
        self.me.instance = Some(instance);
        self
    }

    pub fn join_request(&self) -> JoinGroupRequest {
        let offer = |(name, metadata): &(&str, Bytes)| {
            JoinGroupRequestProtocol::default()
                .with_name(text(name))
                .with_metadata(metadata.clone())
        };
        JoinGroupRequest::default()
            .with_group_id(text(&self.me.group).into())
            .with_member_id(text(&self.me.id))
            .with_group_instance_id(self.me.instance.map(text))
            .with_session_timeout_ms(self.session_ms)
            .with_rebalance_timeout_ms(REBALANCE_MS)
            .with_protocol_type(text(self.protocol_type))
            .with_protocols(self.offers.iter().map(offer).collect())
    }

    pub fn take_join(&mut self, response: JoinGroupResponse) -> Answer<JoinGroupResponse> {
        let result = checked(response.error_code);
        if matches!(result, Ok(()) | Err(ResponseError::MemberIdRequired)) {
            (self.me.id, self.me.epoch) = (response.member_id.to_string(), response.generation_id);
        }
        result.map(|()| response)
    }

    /// One request, which waits for the rest of the group.
    pub fn try_join(&mut self, broker: &mut impl Kafka) -> Answer<JoinGroupResponse> {
        self.take_join(broker.call(9, &self.join_request())?)
    }

    pub fn sync_request(&self, assignments: &[(&str, &[u8])]) -> SyncGroupRequest {
        let assignment = |&(member, bytes): &(&str, &[u8])| {
            let named = SyncGroupRequestAssignment::default().with_member_id(text(member));
            named.with_assignment(Bytes::copy_from_slice(bytes))
        };
        SyncGroupRequest::default()
            .with_group_id(text(&self.me.group).into())
            .with_member_id(text(&self.me.id))
            .with_group_instance_id(self.me.instance.map(text))
            .with_generation_id(self.me.epoch)
            .with_assignments(assignments.iter().map(assignment).collect())
    }

    pub fn sync(&self, broker: &mut impl Kafka, assignments: &[(&str, &[u8])]) -> Answer<Bytes> {
        let response = broker.call(5, &self.sync_request(assignments))?;
        checked(response.error_code).map(|()| response.assignment)
    }

    /// Becomes the one member of a stable group.
    pub fn alone(mut self, broker: &mut impl Kafka, assignment: &[u8]) -> Self {
        if self.me.instance.is_none() {
            assert_eq!(self.try_join(broker), Err(ResponseError::MemberIdRequired));
        }
        self.try_join(broker).unwrap();
        assert_eq!(self.sync(broker, &[(&self.me.id, assignment)]).unwrap(), assignment);
        self
    }

    pub fn heartbeat_request(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(text(&self.me.group).into())
            .with_member_id(text(&self.me.id))
            .with_group_instance_id(self.me.instance.map(text))
            .with_generation_id(self.me.epoch)
    }

    pub fn heartbeat(&self, broker: &mut impl Kafka) -> Answer<()> {
        checked(broker.call(4, &self.heartbeat_request())?.error_code)
    }

    pub fn leave_request(&self) -> LeaveGroupRequest {
        let me = MemberIdentity::default().with_member_id(text(&self.me.id));
        let members = vec![me.with_group_instance_id(self.me.instance.map(text))];
        LeaveGroupRequest::default()
            .with_group_id(text(&self.me.group).into())
            .with_members(members)
    }

    pub fn leave(&self, broker: &mut impl Kafka) -> Answer<()> {
        let response = broker.call(5, &self.leave_request())?;
        checked(response.error_code).and_then(|()| checked(response.members[0].error_code))
    }
}

#[derive(Clone, Debug)]
pub struct Managed {
    pub me: Identity,
    pub topics: Vec<&'static str>,
    pub pattern: Option<&'static str>,
    pub assignor: Option<&'static str>,
    /// It takes up each assignment at once, and says so in its next heartbeat.
    pub owned: Vec<consumer_group_heartbeat_request::TopicPartitions>,
}

impl Managed {
    pub fn new(group: &str, id: &str, topics: &[&'static str]) -> Self {
        let me = Identity { id: id.into(), epoch: 0, ..outsider(group) };
        Self { me, topics: topics.into(), pattern: None, assignor: None, owned: Vec::new() }
    }

    /// With only the fields that are always sent.
    pub fn bare_request(&self, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(&self.me.group).into())
            .with_member_id(text(&self.me.id))
            .with_instance_id(self.me.instance.map(text))
            .with_member_epoch(epoch)
    }

    pub fn request(&self) -> ConsumerGroupHeartbeatRequest {
        self.bare_request(self.me.epoch)
            .with_rebalance_timeout_ms(REBALANCE_MS)
            .with_subscribed_topic_names(Some(
                self.topics.iter().map(|it| text(it).into()).collect(),
            ))
            .with_subscribed_topic_regex(self.pattern.map(text))
            .with_server_assignor(self.assignor.map(text))
            .with_topic_partitions(Some(self.owned.clone()))
    }

    pub fn take(&mut self, response: ConsumerGroupHeartbeatResponse) -> Answer<()> {
        checked(response.error_code)?;
        (self.me.id, self.me.epoch) =
            (response.member_id.unwrap().to_string(), response.member_epoch);
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.into_iter().map(|topic| {
                let owned = consumer_group_heartbeat_request::TopicPartitions::default();
                owned.with_topic_id(topic.topic_id).with_partitions(topic.partitions)
            });
            self.owned = topics.collect();
        }
        Ok(())
    }

    /// Returns its partitions, by topic in the order that those were created.
    pub fn heartbeat(&mut self, broker: &mut impl Kafka) -> Answer<Vec<Vec<i32>>> {
        self.take(broker.call(1, &self.request())?).map(|()| self.partitions())
    }

    pub fn partitions(&self) -> Vec<Vec<i32>> {
        self.owned.iter().map(|topic| topic.partitions.clone()).collect()
    }

    /// With epoch -1, or -2 for a static member that will be back.
    pub fn leave(&self, broker: &mut impl Kafka, epoch: i32) -> Answer<()> {
        let response = broker.call(1, &self.bare_request(epoch))?;
        checked(response.error_code).map(|()| assert_eq!(response.member_epoch, epoch))
    }
}
