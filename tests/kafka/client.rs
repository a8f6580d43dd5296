//! A broker in a temporary directory, and a blocking client that sends exactly what it is told to.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::num::NonZeroUsize;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use tempfile::TempDir;
use tercet::unstable::batch::{BatchBuilder, Offset, batches};
pub use tercet::unstable::codec::kafka::messages::*;
use tercet::unstable::codec::kafka::{self, Request};
pub use tercet::unstable::codec::kafka::{ResponseError, StrBytes};
use tercet::{Broker, Config};

use self::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use self::create_topics_response::CreatableTopicResult;
use self::fetch_request::{FetchPartition, FetchTopic};
use self::fetch_response::PartitionData;
use self::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use self::metadata_request::MetadataRequestTopic;
use self::produce_request::{PartitionProduceData, TopicProduceData};

pub const PRODUCE: i16 = 11;
/// The last version that names topics.
pub const FETCH: i16 = 12;
pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
/// Far longer than a client waits for a response, so a fetch that sits it out fails its test.
pub const FOREVER_MS: i32 = 600_000;
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Server {
    broker: Option<Broker>,
    config: Config,
    _directory: TempDir,
}

impl Server {
    pub fn start() -> Self {
        Self::with(|_| {})
    }

    pub fn with(change: impl FnOnce(&mut Config)) -> Self {
        let directory = TempDir::new().unwrap();
        let mut config = Config::default();
        config.data_dir = directory.path().into();
        config.cores = NonZeroUsize::new(2);
        config.kafka = vec!["0".parse().unwrap()];
        (config.mqtt, config.amqp, config.http) = (vec![], vec![], vec![]);
        change(&mut config);
        Self { broker: Some(Broker::start(config.clone()).unwrap()), config, _directory: directory }
    }

    pub fn restart(&mut self, cores: usize) -> Client {
        self.stop();
        self.config.cores = NonZeroUsize::new(cores);
        self.broker = Some(Broker::start(self.config.clone()).unwrap());
        self.client()
    }

    fn stop(&mut self) {
        if let Some(broker) = self.broker.take() {
            broker.shutdown().unwrap();
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.broker.as_ref().unwrap().addresses().kafka.unwrap()
    }

    pub fn client(&self) -> Client {
        let stream = TcpStream::connect(self.address()).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Client { stream, asked: 0 }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A running broker with the topic `t`, and a client of it.
pub fn with_topic(partitions: i32) -> (Server, Client) {
    let server = Server::start();
    let mut client = server.client();
    assert_eq!(client.create(topic("t", partitions, &[])).error_code, 0);
    (server, client)
}

pub struct Client {
    pub stream: TcpStream,
    asked: i32,
}

impl Client {
    /// Returns the correlation id.
    pub fn send<T: Request>(&mut self, version: i16, request: &T) -> i32 {
        self.asked += 1;
        self.stream.write_all(&frame(self.asked, version, request)).unwrap();
        self.asked
    }

    pub fn receive<T: Request>(&mut self, version: i16, id: i32) -> T::Response {
        let mut frame = vec![0; 4];
        self.stream.read_exact(&mut frame).unwrap();
        frame.resize(kafka::frame_len(&frame, usize::MAX).unwrap().unwrap(), 0);
        self.stream.read_exact(&mut frame[4..]).unwrap();
        let (answered, response) = kafka::decode_response::<T>(frame.into(), version).unwrap();
        assert_eq!(answered, id, "responses keep the order of requests");
        response
    }

    pub fn call<T: Request>(&mut self, version: i16, request: &T) -> T::Response {
        let id = self.send(version, request);
        self.receive::<T>(version, id)
    }

    pub fn is_closed(&mut self) -> bool {
        match self.stream.read(&mut [0]) {
            Ok(len) => len == 0,
            Err(error) => error.kind() == ErrorKind::ConnectionReset,
        }
    }

    pub fn create(&mut self, topic: CreatableTopic) -> CreatableTopicResult {
        self.call(7, &CreateTopicsRequest::default().with_topics(vec![topic])).topics.remove(0)
    }

    /// Returns the error code and the base offset.
    pub fn produce(&mut self, partition: i32, batch: Bytes) -> (i16, i64) {
        outcomes(&self.call(PRODUCE, &produce([(partition, batch)])))[0]
    }

    pub fn fetch(&mut self, request: &FetchRequest) -> Vec<PartitionData> {
        self.call(FETCH, request).responses.remove(0).partitions
    }

    /// Every value in a partition.
    pub fn read(&mut self, partition: i32) -> Vec<String> {
        let mut all = Vec::new();
        loop {
            let fetched = self.fetch(&fetch([(partition, all.len() as i64)])).remove(0);
            assert_eq!(fetched.error_code, 0);
            all.extend(values(&fetched));
            if all.len() as i64 >= fetched.high_watermark {
                return all;
            }
        }
    }

    /// Returns the offset and the timestamp.
    pub fn locate(&mut self, timestamp: i64) -> (i64, i64) {
        let found = &self.call(7, &list_offsets(timestamp)).topics[0].partitions[0];
        assert_eq!(found.error_code, 0);
        (found.offset, found.timestamp)
    }
}

pub fn frame<T: Request>(id: i32, version: i16, request: &T) -> Vec<u8> {
    let mut out = Vec::new();
    kafka::encode_request(&mut out, id, Some(text("test")), version, request).unwrap();
    out
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}

pub fn topic(name: &str, partitions: i32, configs: &[(&str, &str)]) -> CreatableTopic {
    let config = |&(name, value)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
    };
    CreatableTopic::default()
        .with_name(text(name).into())
        .with_num_partitions(partitions)
        .with_replication_factor(-1)
        .with_configs(configs.iter().map(config).collect())
}

pub fn metadata(names: &[&str]) -> MetadataRequest {
    let topic = |name: &&str| MetadataRequestTopic::default().with_name(Some(text(name).into()));
    MetadataRequest::default().with_topics(Some(names.iter().map(topic).collect()))
}

pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

pub fn batch(values: &[&str]) -> Bytes {
    batch_with(|builder| builder, values.iter().map(|&value| (now(), value)))
}

pub fn batch_with<'a>(
    options: impl FnOnce(BatchBuilder) -> BatchBuilder,
    records: impl IntoIterator<Item = (i64, &'a str)>,
) -> Bytes {
    let mut out = Vec::new();
    let mut builder = options(BatchBuilder::begin(&mut out));
    for (timestamp, value) in records {
        builder.push(&mut out, timestamp, None, Some(value.as_bytes()), []);
    }
    builder.finish(&mut out, Offset(0));
    out.into()
}

pub fn produce(batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
    let data = |(index, batch)| {
        PartitionProduceData::default().with_index(index).with_records(Some(batch))
    };
    let topic = TopicProduceData::default()
        .with_name(text("t").into())
        .with_partition_data(batches.into_iter().map(data).collect());
    ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic])
}

/// Each partition's error code and base offset.
pub fn outcomes(response: &ProduceResponse) -> Vec<(i16, i64)> {
    let partitions = &response.responses[0].partition_responses;
    partitions.iter().map(|answer| (answer.error_code, answer.base_offset)).collect()
}

/// A fetch from these partitions and offsets that does not wait.
pub fn fetch(from: impl IntoIterator<Item = (i32, i64)>) -> FetchRequest {
    let partition = |(index, offset)| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1 << 20)
    };
    let topic = FetchTopic::default()
        .with_topic(text("t").into())
        .with_partitions(from.into_iter().map(partition).collect());
    FetchRequest::default().with_min_bytes(1).with_topics(vec![topic])
}

pub fn values(partition: &PartitionData) -> Vec<String> {
    let (mut values, mut scratch) = (Vec::new(), Vec::new());
    for batch in batches(partition.records.as_ref().expect("records are never null")) {
        let batch = batch.unwrap();
        batch.verify_checksum().unwrap();
        for record in batch.records(&mut scratch, 1 << 30).unwrap() {
            values.push(String::from_utf8(record.unwrap().value.unwrap().into()).unwrap());
        }
    }
    values
}

pub fn list_offsets(timestamp: i64) -> ListOffsetsRequest {
    let partition = ListOffsetsPartition::default().with_timestamp(timestamp);
    let topic = ListOffsetsTopic::default().with_name(text("t").into());
    ListOffsetsRequest::default().with_topics(vec![topic.with_partitions(vec![partition])])
}
