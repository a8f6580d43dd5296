//! What comes before a Kafka load: creating its topics, and finding who leads each partition and
//! where it ends. Nothing here is timed, so it blocks.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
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

use super::{Correlation, check, version};
use crate::load::Load;
use crate::protocol::{Client, Dial};
use crate::{Result, endpoint, socket};

const LATEST: i64 = -1;
const DEFAULT_REPLICATION: i16 = -1;
const NOT_A_REPLICA: BrokerId = BrokerId(-1);
const RETRY_AFTER: Duration = Duration::from_millis(100);

/// A broker, and the partitions of one topic that it leads.
pub struct Leader {
    address: SocketAddr,
    pub topic: TopicName,
    /// Each one's end when the load began.
    pub partitions: BTreeMap<i32, i64>,
}

impl Leader {
    pub fn dial(&self, client: impl Client + 'static) -> Dial {
        Dial { address: self.address, client: Box::new(client), lanes: self.partitions.len() }
    }
}

/// Returns the leaders of each of the load's topics. A topic that exists is used as it is.
pub fn prepare(bootstrap: SocketAddr, load: &Load) -> Result<Vec<Vec<Leader>>> {
    let mut cluster = Cluster { bootstrap, patience: load.patience, brokers: BTreeMap::new() };
    let name = |topic| TopicName(StrBytes::from_string(load.stream(topic)));
    let names: Vec<_> = (0..load.topics()).map(name).collect();
    cluster.create(&names, load)?;
    names.iter().map(|name| cluster.await_leaders(name)).collect()
}

struct Cluster {
    bootstrap: SocketAddr,
    patience: Duration,
    brokers: BTreeMap<SocketAddr, (TcpStream, Correlation)>,
}

impl Cluster {
    fn call<T: Request>(
        &mut self,
        to: SocketAddr,
        version: i16,
        request: &T,
    ) -> Result<T::Response> {
        let (stream, correlation) = match self.brokers.entry(to) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let stream = socket::connect(to, self.patience)?;
                stream.set_read_timeout(Some(self.patience))?;
                new.insert((stream, Correlation::default()))
            }
        };
        let (mut bytes, mut chunk) = (Vec::new(), [0; 16 << 10]);
        correlation.write(&mut bytes, version, request)?;
        stream.write_all(&bytes)?;
        bytes.clear();
        loop {
            match stream
                .read(&mut chunk)
                .map_err(|error| format!("{to} did not answer: {error}"))?
            {
                0 => return Err(format!("{to} closed the connection").into()),
                len => bytes.extend_from_slice(&chunk[..len]),
            }
            if let Some((response, _)) = correlation.read::<T>(&bytes, version)? {
                return Ok(response);
            }
        }
    }

    fn metadata(&mut self, topic: Option<&TopicName>) -> Result<MetadataResponse> {
        let topic = topic.map(|name| MetadataRequestTopic::default().with_name(Some(name.clone())));
        let request = MetadataRequest::default()
            .with_topics(Some(topic.into_iter().collect()))
            .with_allow_auto_topic_creation(false);
        self.call(self.bootstrap, version::METADATA, &request)
    }

    fn create(&mut self, names: &[TopicName], load: &Load) -> Result<()> {
        let topics = names.iter().enumerate().map(|(topic, name)| {
            let filter = load.is_collected().then(|| {
                CreatableTopicConfig::default()
                    .with_name(StrBytes::from_static_str(FILTERS_CONFIG))
                    .with_value(Some(StrBytes::from_string(format!("{}/+", load.topic(topic)))))
            });
            CreatableTopic::default()
                .with_name(name.clone())
                .with_num_partitions(load.partitions.into())
                .with_replication_factor(DEFAULT_REPLICATION)
                .with_configs(filter.into_iter().collect())
        });
        let request = CreateTopicsRequest::default()
            .with_topics(topics.collect())
            .with_timeout_ms(self.patience.as_millis() as i32);
        let metadata = self.metadata(None)?;
        let controller = address_of(&metadata, metadata.controller_id)?;
        for topic in self.call(controller, version::CREATE_TOPICS, &request)?.topics {
            if topic.error_code != ResponseError::TopicAlreadyExists.code() {
                let reason = topic.error_message.unwrap_or_default();
                check("CreateTopics", topic.error_code)
                    .map_err(|error| format!("{error}: {reason}"))?;
            }
        }
        Ok(())
    }

    /// In a cluster, a new topic takes a moment to reach the brokers that are to lead it.
    fn await_leaders(&mut self, topic: &TopicName) -> Result<Vec<Leader>> {
        let give_up = Instant::now() + self.patience;
        loop {
            match self.leaders(topic) {
                Err(_) if Instant::now() < give_up => thread::sleep(RETRY_AFTER),
                result => return result,
            }
        }
    }

    fn leaders(&mut self, topic: &TopicName) -> Result<Vec<Leader>> {
        let metadata = self.metadata(Some(topic))?;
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
            let address = address_of(&metadata, id)?;
            let partitions = self.ends(address, topic, &partitions)?;
            Ok(Leader { address, topic: topic.clone(), partitions })
        };
        led.into_iter().map(leader).collect()
    }

    fn ends(
        &mut self,
        leader: SocketAddr,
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

fn address_of(metadata: &MetadataResponse, id: BrokerId) -> Result<SocketAddr> {
    let broker = metadata.brokers.iter().find(|broker| broker.node_id == id);
    let broker = broker.ok_or_else(|| format!("Metadata does not list broker {}", id.0))?;
    endpoint::look_up((broker.host.as_str(), u16::try_from(broker.port)?))
        .map_err(|error| format!("the advertised host {}: {error}", broker.host).into())
}
