//! A small blocking Kafka client, over anything that can answer a request.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::Bytes;
use tercet::unstable::batch::{BatchBuilder, Offset, Producer, batches};
pub use tercet::unstable::codec::kafka::ResponseError;
use tercet::unstable::codec::kafka::messages::create_topics_request::{
    CreatableTopic, CreatableTopicConfig,
};
use tercet::unstable::codec::kafka::messages::fetch_request::{FetchPartition, FetchTopic};
use tercet::unstable::codec::kafka::messages::list_offsets_request::{
    ListOffsetsPartition, ListOffsetsTopic,
};
use tercet::unstable::codec::kafka::messages::produce_request::{
    PartitionProduceData, TopicProduceData,
};
use tercet::unstable::codec::kafka::messages::{
    CreateTopicsRequest, DeleteTopicsRequest, FetchRequest, ListOffsetsRequest, ProduceRequest,
};
use tercet::unstable::codec::kafka::{self, Request, StrBytes};

/// `NetworkException` stands for a broker that never answered.
pub type Answer<T> = Result<T, ResponseError>;
/// A stream's name, and an index.
pub type Partition<'a> = (&'a str, i32);

const EARLIEST: i64 = -2;
const LATEST: i64 = -1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub offset: i64,
    pub key: Option<String>,
    pub value: Option<String>,
}

impl Record {
    pub fn new(offset: i64, value: impl ToString) -> Self {
        Self { offset, key: None, value: Some(value.to_string()) }
    }

    /// A value of `len` bytes that says which offset it is meant for.
    pub fn sized(offset: i64, len: usize) -> Self {
        Self::new(offset, format!("{offset:.<len$}"))
    }

    pub fn keyed(offset: i64, key: impl ToString, value: Option<&str>) -> Self {
        Self { offset, key: Some(key.to_string()), value: value.map(Into::into) }
    }
}

pub fn batch(records: &[Record], timestamp: i64, producer: Option<Producer>) -> Bytes {
    let mut out = Vec::new();
    let mut builder = BatchBuilder::begin(&mut out);
    if let Some(producer) = producer {
        builder = builder.with_producer(producer);
    }
    for Record { key, value, .. } in records {
        let [key, value] = [key, value].map(|text| text.as_deref().map(str::as_bytes));
        builder.push(&mut out, timestamp, key, value, []);
    }
    builder.finish(&mut out, Offset(0));
    out.into()
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}

pub fn produce_request((name, index): Partition<'_>, batch: Bytes) -> ProduceRequest {
    let data = PartitionProduceData::default().with_index(index).with_records(Some(batch));
    let topic = TopicProduceData::default().with_name(text(name).into());
    ProduceRequest::default()
        .with_acks(-1)
        .with_topic_data(vec![topic.with_partition_data(vec![data])])
}

pub fn checked(code: i16) -> Answer<()> {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

pub trait Kafka {
    /// Sends one frame and returns the next, with its length.
    fn exchange(&mut self, request: &[u8]) -> Option<Vec<u8>>;

    fn call<T: Request>(&mut self, version: i16, request: &T) -> Answer<T::Response> {
        let mut frame = Vec::new();
        kafka::encode_request(&mut frame, 1, None, version, request).unwrap();
        let response = self.exchange(&frame).ok_or(ResponseError::NetworkException)?;
        Ok(kafka::decode_response::<T>(response.into(), version).unwrap().1)
    }

    fn create(&mut self, name: &str, partitions: i32, configs: &[(&str, &str)]) -> Answer<()> {
        let config = |&(name, value)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        };
        let topic = CreatableTopic::default()
            .with_name(text(name).into())
            .with_num_partitions(partitions)
            .with_replication_factor(-1)
            .with_configs(configs.iter().map(config).collect());
        let response = self.call(7, &CreateTopicsRequest::default().with_topics(vec![topic]))?;
        checked(response.topics[0].error_code)
    }

    fn delete(&mut self, name: &str) -> Answer<()> {
        let request = DeleteTopicsRequest::default().with_topic_names(vec![text(name).into()]);
        checked(self.call(5, &request)?.responses[0].error_code)
    }

    /// Returns the batch's first offset.
    fn produce(&mut self, partition: Partition<'_>, batch: Bytes) -> Answer<i64> {
        let request = produce_request(partition, batch);
        let answer = &self.call(11, &request)?.responses[0].partition_responses[0];
        checked(answer.error_code).map(|()| answer.base_offset)
    }

    /// Produces one batch without timestamps, which must get the offsets that its records name.
    fn append(&mut self, partition: Partition<'_>, records: &[Record]) -> Answer<()> {
        let base = self.produce(partition, batch(records, -1, None))?;
        assert_eq!(base, records[0].offset);
        Ok(())
    }

    /// The first offset, and the one after the last that can be read.
    fn bounds(&mut self, (name, index): Partition<'_>) -> Answer<(i64, i64)> {
        let mut locate = |time| {
            let partition =
                ListOffsetsPartition::default().with_partition_index(index).with_timestamp(time);
            let topic = ListOffsetsTopic::default().with_name(text(name).into());
            let topics = vec![topic.with_partitions(vec![partition])];
            let response = self.call(7, &ListOffsetsRequest::default().with_topics(topics))?;
            let found = &response.topics[0].partitions[0];
            checked(found.error_code).map(|()| found.offset)
        };
        Ok((locate(EARLIEST)?, locate(LATEST)?))
    }

    /// Adds to `records` until the end or an error. Like a real consumer, it moves only past batches.
    fn read_into(&mut self, partition: Partition<'_>, records: &mut Vec<Record>) -> Answer<()> {
        let ((mut next, end), mut scratch) = (self.bounds(partition)?, Vec::new());
        while next < end {
            let wanted = FetchPartition::default()
                .with_partition(partition.1)
                .with_fetch_offset(next)
                .with_partition_max_bytes(1 << 20);
            let topic = FetchTopic::default().with_topic(text(partition.0).into());
            let topics = vec![topic.with_partitions(vec![wanted])];
            let response = self.call(12, &FetchRequest::default().with_topics(topics))?;
            let fetched = &response.responses[0].partitions[0];
            checked(fetched.error_code)?;
            let bytes = fetched.records.as_ref().unwrap();
            assert!(!bytes.is_empty(), "a reader of {partition:?} is stuck at {next} of {end}");
            for batch in batches(bytes).map(Result::unwrap) {
                batch.verify_checksum().unwrap();
                let string = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
                for record in batch.records(&mut scratch, 1 << 30).unwrap().map(Result::unwrap) {
                    let (key, value) = (record.key.map(string), record.value.map(string));
                    records.push(Record { offset: record.offset.0, key, value });
                }
                next = batch.next_offset().0;
            }
        }
        Ok(())
    }

    fn records(&mut self, partition: Partition<'_>) -> Answer<Vec<Record>> {
        let mut records = Vec::new();
        self.read_into(partition, &mut records).map(|()| records)
    }
}

pub fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

impl Kafka for TcpStream {
    fn exchange(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        self.write_all(request).ok()?;
        let mut frame = vec![0; 4];
        self.read_exact(&mut frame).ok()?;
        frame.resize(kafka::frame_len(&frame, usize::MAX).unwrap()?, 0);
        self.read_exact(&mut frame[4..]).ok().map(|()| frame)
    }
}
