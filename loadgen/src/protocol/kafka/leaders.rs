//! What comes before a Kafka load: creating its topics, and finding who leads each partition and
//! where it ends. Nothing here is timed, so it blocks.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use tercet::unstable::codec::kafka::messages::create_topics_request::{
    CreatableTopic, CreatableTopicConfig,
};
use tercet::unstable::codec::kafka::messages::list_offsets_request::{
    ListOffsetsPartition, ListOffsetsTopic,
};
use tercet::unstable::codec::kafka::messages::metadata_request::MetadataRequestTopic;
use tercet::unstable::codec::kafka::messages::{
    BrokerId, CreateTopicsRequest, ListOffsetsRequest, MetadataRequest, MetadataResponse, TopicName,
};
use tercet::unstable::codec::kafka::{Request, ResponseError, StrBytes};
use tercet::unstable::engine::stream::FILTERS_CONFIG;

use super::{Correlation, Greeter, check, version};
use crate::Result;
use crate::endpoint::{Listener, Protocol};
use crate::hop::Hop;
use crate::load::Load;
use crate::net::Line;
use crate::protocol::{Client, Dial};

const LATEST: i64 = -1;
const DEFAULT_REPLICATION: i16 = -1;
const NOT_A_REPLICA: BrokerId = BrokerId(-1);
const RETRY_AFTER: Duration = Duration::from_millis(100);

/// A broker, and the partitions of one topic that it leads.
pub struct Leader {
    listener: Listener,
    pub topic: TopicName,
    /// Each one's end when the load began.
    pub partitions: BTreeMap<i32, i64>,
}

impl Leader {
    pub fn dial(&self, client: impl Client + 'static) -> Dial {
        let greeter = Greeter::new(&self.listener, Some(Box::new(client)));
        Dial { lanes: self.partitions.len(), ..Dial::new(&self.listener, greeter) }
    }

    /// Those of its partitions that fall to one of a group's members, if any do.
    pub fn share(&self, member: usize, members: usize) -> Option<Self> {
        let mut partitions = self.partitions.clone();
        partitions.retain(|&index, _| index as usize % members == member);
        let (listener, topic) = (self.listener.clone(), self.topic.clone());
        (!partitions.is_empty()).then_some(Self { listener, topic, partitions })
    }
}

/// The brokers of both ends of a load, each connected to when it is first needed.
pub struct Clusters<'a> {
    load: &'a Load,
    brokers: BTreeMap<SocketAddr, (Line, Correlation)>,
}

impl<'a> Clusters<'a> {
    pub fn new(load: &'a Load) -> Self {
        Self { load, brokers: BTreeMap::new() }
    }

    /// Returns the leaders of a hop's topic, if this end of it is Kafka. A topic that exists is
    /// used as it is.
    pub fn prepare(&mut self, end: &Listener, hop: Hop<'_>) -> Result<Vec<Leader>> {
        if end.protocol != Protocol::Kafka {
            return Ok(Vec::new());
        }
        let name = TopicName(StrBytes::from_string(hop.stream()));
        self.create(end, &name, hop)?;
        self.await_leaders(end, &name)
    }

    fn call<T: Request>(
        &mut self,
        to: &Listener,
        version: i16,
        request: &T,
    ) -> Result<T::Response> {
        let (line, correlation) = match self.brokers.entry(to.address) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let line = Dial::new(to, Greeter::new(to, None)).open(self.load)?;
                new.insert((line, Correlation::default()))
            }
        };
        correlation.write(&mut line.socket.output, version, request)?;
        line.receive(|input, _| correlation.read::<T>(input, version))
    }

    fn metadata(&mut self, end: &Listener, topic: Option<&TopicName>) -> Result<MetadataResponse> {
        let topic = topic.map(|name| MetadataRequestTopic::default().with_name(Some(name.clone())));
        let request = MetadataRequest::default()
            .with_topics(Some(topic.into_iter().collect()))
            .with_allow_auto_topic_creation(false);
        self.call(end, version::METADATA, &request)
    }

    fn create(&mut self, end: &Listener, name: &TopicName, hop: Hop<'_>) -> Result<()> {
        let filter = hop.is_collected().then(|| {
            CreatableTopicConfig::default()
                .with_name(StrBytes::from_static_str(FILTERS_CONFIG))
                .with_value(Some(StrBytes::from_string(hop.filter())))
        });
        let topic = CreatableTopic::default()
            .with_name(name.clone())
            .with_num_partitions(self.load.partitions.into())
            .with_replication_factor(DEFAULT_REPLICATION)
            .with_configs(filter.into_iter().collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.load.patience.as_millis() as i32);
        let metadata = self.metadata(end, None)?;
        let controller = broker(end, &metadata, metadata.controller_id)?;
        for topic in self.call(&controller, version::CREATE_TOPICS, &request)?.topics {
            if topic.error_code != ResponseError::TopicAlreadyExists.code() {
                let reason = topic.error_message.unwrap_or_default();
                check("CreateTopics", topic.error_code)
                    .map_err(|error| format!("{error}: {reason}"))?;
            }
        }
        Ok(())
    }

    /// In a cluster, a new topic takes a moment to reach the brokers that are to lead it.
    fn await_leaders(&mut self, end: &Listener, topic: &TopicName) -> Result<Vec<Leader>> {
        let give_up = Instant::now() + self.load.patience;
        loop {
            match self.leaders(end, topic) {
                Err(_) if Instant::now() < give_up => thread::sleep(RETRY_AFTER),
                result => return result,
            }
        }
    }

    fn leaders(&mut self, end: &Listener, topic: &TopicName) -> Result<Vec<Leader>> {
        let metadata = self.metadata(end, Some(topic))?;
        let mut led = BTreeMap::<_, Vec<_>>::new();
        for described in &metadata.topics {
            check("Metadata", described.error_code)?;
            for partition in &described.partitions {
                led.entry(partition.leader_id).or_default().push(partition.partition_index);
            }
        }
        if led.is_empty() {
            return Err(format!("topic {} has no partitions", topic.0).into());
        }
        let leader = |(id, partitions): (_, Vec<_>)| {
            let listener = broker(end, &metadata, id)?;
            let partitions = self.ends(&listener, topic, &partitions)?;
            Ok(Leader { listener, topic: topic.clone(), partitions })
        };
        led.into_iter().map(leader).collect()
    }

    fn ends(
        &mut self,
        leader: &Listener,
        topic: &TopicName,
        partitions: &[i32],
    ) -> Result<BTreeMap<i32, i64>> {
        let latest = |&index| {
            ListOffsetsPartition::default().with_partition_index(index).with_timestamp(LATEST)
        };
        let wanted = ListOffsetsTopic::default()
            .with_name(topic.clone())
            .with_partitions(partitions.iter().map(latest).collect());
        let request =
            ListOffsetsRequest::default().with_replica_id(NOT_A_REPLICA).with_topics(vec![wanted]);
        let response = self.call(leader, version::LIST_OFFSETS, &request)?;
        let mut ends = BTreeMap::new();
        for partition in response.topics.iter().flat_map(|topic| &topic.partitions) {
            check("ListOffsets", partition.error_code)?;
            ends.insert(partition.partition_index, partition.offset);
        }
        if ends.len() != partitions.len() {
            return Err("the broker left partitions out of its answer to ListOffsets".into());
        }
        Ok(ends)
    }
}

fn broker(end: &Listener, metadata: &MetadataResponse, id: BrokerId) -> Result<Listener> {
    let broker = metadata.brokers.iter().find(|broker| broker.node_id == id);
    let broker = broker.ok_or_else(|| format!("Metadata does not list broker {}", id.0))?;
    end.sibling(&broker.host, u16::try_from(broker.port)?)
        .map_err(|error| format!("the advertised host {error}").into())
}
