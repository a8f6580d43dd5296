//! An idempotent Kafka producer, which sends each batch until it is acknowledged, and a reader
//! of committed records.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use tercet::unstable::batch::{self, BatchBuilder, Compression, Offset};
use tercet::unstable::codec::kafka::messages::fetch_request::{FetchPartition, FetchTopic};
use tercet::unstable::codec::kafka::messages::fetch_response::PartitionData;
use tercet::unstable::codec::kafka::messages::list_offsets_request::{
    ListOffsetsPartition, ListOffsetsTopic,
};
use tercet::unstable::codec::kafka::messages::{
    FetchRequest, InitProducerIdRequest, ListOffsetsRequest, ProduceRequest, TopicName,
};
use tercet::unstable::codec::kafka::{self as codec, Request, ResponseError, StrBytes};
use tercet::unstable::message::Origin;

use super::{Behaviour, Reconnect, Scene};
use crate::history::{Fate, History, Id, Keyed, Partition, Reading, Route};
use crate::support::kafka::produce_request;
use crate::support::transactor::judged_batches;

const INIT_VERSION: i16 = 1;
const PRODUCE_VERSION: i16 = 8;
const FETCH_VERSION: i16 = 11;
const LIST_VERSION: i16 = 1;
const EARLIEST: i64 = -2;
const IN_FLIGHT: usize = 5;
pub const KEYS: u8 = 12;
/// Names a tombstone's message.
const ID_HEADER: &[u8] = b"id";

pub fn response<R: Request>(input: &[u8], version: i16) -> Option<(R::Response, usize)> {
    let len = codec::frame_len(input, usize::MAX).unwrap().filter(|len| *len <= input.len())?;
    Some((
        codec::decode_response::<R>(Bytes::copy_from_slice(&input[..len]), version).unwrap().1,
        len,
    ))
}

fn topic_name(partition: Partition) -> TopicName {
    TopicName(StrBytes::from_static_str(partition.stream))
}

pub struct Producer {
    partition: Partition,
    route: Route,
    /// The topic that its records claim, or else they are keyed for compaction.
    topic: Option<String>,
    sender: Option<u32>,
    producer_id: Option<i64>,
    sequence: i32,
    unacknowledged: VecDeque<(Bytes, Vec<Id>)>,
    /// How many of those this connection has sent.
    sent: usize,
    /// A partition takes any first batch from a producer, so only then may several be in flight.
    is_known: bool,
    /// Refusals since the last success. Only a damaged partition keeps them up.
    refusals: u32,
}

impl Producer {
    pub fn new(partition: Partition, route: Route, topic: Option<String>) -> Self {
        let unacknowledged = VecDeque::new();
        Self {
            partition,
            route,
            topic,
            sender: None,
            producer_id: None,
            sequence: 0,
            unacknowledged,
            sent: 0,
            is_known: false,
            refusals: 0,
        }
    }

    fn make_batch(&mut self, producer_id: i64, scene: &mut Scene<'_>) {
        let sender = *self.sender.get_or_insert_with(|| scene.history.new_sender(self.route));
        let (mut bytes, mut ids) = (Vec::new(), Vec::new());
        let producer = batch::Producer { id: producer_id, epoch: 0, base_sequence: self.sequence };
        let compression =
            if scene.random.u8(..8) == 0 { Compression::Snappy } else { Compression::None };
        let mut builder =
            BatchBuilder::begin(&mut bytes).with_producer(producer).with_compression(compression);
        for _ in 0..scene.random.usize(1..6) {
            let len =
                if self.topic.is_some() { scene.payload_len() } else { scene.random.usize(8..900) };
            let (id, payload) = scene.history.send(sender, len);
            if let Some(topic) = &self.topic {
                builder.push(
                    &mut bytes,
                    scene.wall,
                    None,
                    Some(&payload),
                    [(&b"mq.topic"[..], Some(topic.as_bytes()))],
                );
            } else {
                let keyed =
                    Keyed { key: scene.random.u8(..KEYS), is_tombstone: scene.random.u8(..4) == 0 };
                scene.history.set_key(id, keyed);
                let (value, header) = if keyed.is_tombstone {
                    (None, Some((ID_HEADER, Some(&payload[..]))))
                } else {
                    (Some(&payload[..]), None)
                };
                builder.push(&mut bytes, scene.wall, Some(&[keyed.key]), value, header);
            }
            ids.push(id);
        }
        builder.finish(&mut bytes, Offset(0));
        self.sequence += ids.len() as i32;
        self.unacknowledged.push_back((bytes.into(), ids));
    }
}

impl Behaviour for Producer {
    fn protocol(&self) -> Origin {
        Origin::Kafka
    }

    fn connected(&mut self, scene: &mut Scene<'_>) {
        self.sent = 0;
        if self.producer_id.is_none() {
            let request = InitProducerIdRequest::default().with_transactional_id(None);
            codec::encode_request(&mut scene.out, 0, None, INIT_VERSION, &request).unwrap();
        }
    }

    fn receive(&mut self, input: &[u8], scene: &mut Scene<'_>) -> Result<Option<usize>, Reconnect> {
        if self.producer_id.is_none() {
            let answer = response::<InitProducerIdRequest>(input, INIT_VERSION);
            self.producer_id = answer.as_ref().map(|(answer, _)| answer.producer_id.0);
            return Ok(answer.map(|(_, len)| len));
        }
        let Some((answer, len)) = response::<ProduceRequest>(input, PRODUCE_VERSION) else {
            return Ok(None);
        };
        let answer = &answer.responses[0].partition_responses[0];
        match ResponseError::try_from_code(answer.error_code) {
            None => {}
            Some(ResponseError::KafkaStorageError | ResponseError::RequestTimedOut) => {
                self.refusals += u32::from(!scene.is_sending);
                return Err(Reconnect);
            }
            Some(error) => {
                panic!("the oldest batch for {:?} was refused with {error:?}", self.partition)
            }
        }
        let (_, ids) = self.unacknowledged.pop_front().unwrap();
        for (id, offset) in ids.into_iter().zip(answer.base_offset..) {
            scene.history.answer(id, Fate::Acknowledged);
            scene.history.see_record(self.partition, offset, id);
        }
        (self.sent, self.is_known, self.refusals) = (self.sent - 1, true, 0);
        Ok(Some(len))
    }

    fn act(&mut self, scene: &mut Scene<'_>) {
        let Some(producer_id) = self.producer_id else { return };
        if scene.is_sending && self.unacknowledged.len() < if self.is_known { IN_FLIGHT } else { 1 }
        {
            self.make_batch(producer_id, scene);
        }
        for (batch, _) in self.unacknowledged.range(self.sent..) {
            let request =
                produce_request((self.partition.stream, self.partition.index), batch.clone());
            codec::encode_request(&mut scene.out, 0, None, PRODUCE_VERSION, &request).unwrap();
        }
        self.sent = self.unacknowledged.len();
    }

    fn awaits(&self, history: &History) -> Option<String> {
        let has_given_up = history.has_rot && self.refusals > 100;
        let (_, ids) = self.unacknowledged.front().filter(|_| !has_given_up)?;
        Some(format!("the Kafka acknowledgement of {:?}", ids[0]))
    }
}

#[derive(Default)]
struct Cursor {
    next: i64,
    is_at_end: bool,
    reading: Reading,
}

pub struct Reader {
    cursors: BTreeMap<Partition, Cursor>,
    /// Whether it jumps back now and then, to read what has left the cache.
    rewinds: bool,
    is_fetching: bool,
    /// A partition whose start it must look up, since retention has passed its cursor.
    lost_start: Option<Partition>,
}

impl Reader {
    pub fn new(partitions: impl IntoIterator<Item = Partition>, rewinds: bool) -> Self {
        let cursors =
            partitions.into_iter().map(|partition| (partition, Cursor::default())).collect();
        Self { cursors, rewinds, is_fetching: false, lost_start: None }
    }

    fn receive_start(
        &mut self,
        partition: Partition,
        input: &[u8],
    ) -> Result<Option<usize>, Reconnect> {
        let Some((answer, len)) = response::<ListOffsetsRequest>(input, LIST_VERSION) else {
            return Ok(None);
        };
        (self.is_fetching, self.lost_start) = (false, None);
        let answer = &answer.topics[0].partitions[0];
        if answer.error_code == 0 {
            let reading = Reading { start: answer.offset, ..Reading::default() };
            self.cursors
                .insert(partition, Cursor { next: answer.offset, is_at_end: false, reading });
        }
        Ok(Some(len))
    }

    pub fn into_readings(self) -> BTreeMap<Partition, Reading> {
        self.cursors.into_iter().map(|(partition, cursor)| (partition, cursor.reading)).collect()
    }
}

impl Cursor {
    fn read(&mut self, partition: Partition, data: &PartitionData, history: &mut History) {
        for (batch, is_shown) in judged_batches(data) {
            let mut scratch = Vec::new();
            batch.verify_checksum().expect("a damaged batch was served");
            assert!(
                batch.next_offset().0 > self.next,
                "{partition:?} served a batch from before {}",
                self.next
            );
            for record in batch.records(&mut scratch, usize::MAX).unwrap().map(Result::unwrap) {
                if !is_shown {
                    self.reading.hidden.insert(record.offset.0);
                    continue;
                }
                let payload = record
                    .value
                    .or_else(|| record.headers().find(|(name, _)| *name == ID_HEADER)?.1);
                history.see_record(partition, record.offset.0, history.identify(payload.unwrap()));
                self.reading.offsets.insert(record.offset.0);
            }
            self.next = batch.next_offset().0;
        }
    }
}

impl Behaviour for Reader {
    fn protocol(&self) -> Origin {
        Origin::Kafka
    }

    fn connected(&mut self, _: &mut Scene<'_>) {
        self.is_fetching = false;
    }

    fn receive(&mut self, input: &[u8], scene: &mut Scene<'_>) -> Result<Option<usize>, Reconnect> {
        if let Some(partition) = self.lost_start {
            return self.receive_start(partition, input);
        }
        let Some((answer, len)) = response::<FetchRequest>(input, FETCH_VERSION) else {
            return Ok(None);
        };
        self.is_fetching = false;
        let mut has_failed = false;
        for (topic, data) in answer
            .responses
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(move |data| (topic, data)))
        {
            let is_it = |partition: &Partition| {
                partition.stream == topic.topic.as_str() && partition.index == data.partition_index
            };
            let (partition, cursor) =
                self.cursors.iter_mut().find(|(partition, _)| is_it(partition)).unwrap();
            match ResponseError::try_from_code(data.error_code) {
                None => {
                    cursor.read(*partition, data, scene.history);
                    assert!(
                        cursor.next <= data.high_watermark,
                        "{partition:?} ends before what it has shown"
                    );
                    cursor.is_at_end = cursor.next == data.high_watermark;
                }
                Some(ResponseError::OffsetOutOfRange) => {
                    (cursor.is_at_end, self.lost_start) = (false, Some(*partition));
                }
                // A reader that rewinds runs among faults that pass. For the last one, only damage is left.
                Some(ResponseError::KafkaStorageError) if self.rewinds => has_failed = true,
                Some(ResponseError::KafkaStorageError) if scene.history.has_rot => {
                    (cursor.reading.is_damaged, cursor.is_at_end) = (true, true)
                }
                Some(error) => panic!("a fetch of {partition:?} failed with {error:?}"),
            }
        }
        if has_failed { Err(Reconnect) } else { Ok(Some(len)) }
    }

    fn act(&mut self, scene: &mut Scene<'_>) {
        if std::mem::replace(&mut self.is_fetching, true) {
            return;
        }
        if let Some(partition) = self.lost_start {
            let wanted = ListOffsetsPartition::default()
                .with_partition_index(partition.index)
                .with_timestamp(EARLIEST);
            let topic = ListOffsetsTopic::default()
                .with_name(topic_name(partition))
                .with_partitions(vec![wanted]);
            let request = ListOffsetsRequest::default().with_topics(vec![topic]);
            return codec::encode_request(&mut scene.out, 0, None, LIST_VERSION, &request).unwrap();
        }
        if self.rewinds && scene.is_sending && scene.random.u8(..8) == 0 {
            let index = scene.random.usize(..self.cursors.len());
            let cursor = self.cursors.values_mut().nth(index).unwrap();
            cursor.next = scene.random.i64(0..=cursor.next);
        }
        let cursors = self.cursors.iter().filter(|(_, cursor)| !cursor.reading.is_damaged);
        let topics = cursors.map(|(partition, cursor)| {
            let wanted = FetchPartition::default()
                .with_partition(partition.index)
                .with_fetch_offset(cursor.next)
                .with_partition_max_bytes(scene.random.i32(1..30_000));
            FetchTopic::default().with_topic(topic_name(*partition)).with_partitions(vec![wanted])
        });
        let request = FetchRequest::default()
            .with_isolation_level(1)
            .with_max_wait_ms(500)
            .with_min_bytes(1)
            .with_max_bytes(100_000)
            .with_topics(topics.collect());
        codec::encode_request(&mut scene.out, 0, None, FETCH_VERSION, &request).unwrap();
    }

    fn awaits(&self, history: &History) -> Option<String> {
        let behind = self.cursors.iter().find(|(_, cursor)| !cursor.is_at_end);
        let behind = behind.filter(|_| !(self.rewinds && history.has_rot));
        behind.map(|(partition, cursor)| {
            format!("the end of {partition:?}, from offset {}", cursor.next)
        })
    }
}
