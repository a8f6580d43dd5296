use std::time::Duration;

use tercet::unstable::codec::kafka::encode_request;
use tercet::unstable::codec::kafka::messages::describe_producers_request::TopicRequest;
use tercet::unstable::codec::kafka::messages::list_offsets_request::{
    ListOffsetsPartition, ListOffsetsTopic,
};
use tercet::unstable::codec::kafka::messages::*;
use tercet::unstable::codec::mqtt::{Property, Qos};
use tercet::unstable::message::Origin;

use super::{cut_power, three_cores};
use crate::script::mqtt::{Mqtt, options, properties};
use crate::support::kafka::ResponseError::*;
use crate::support::kafka::{Kafka, Partition, Record, batch, text};
use crate::support::transactor::{Transactor, committed, committed_fetch};
use crate::world::{World, settings};

const MINUTE: i32 = 60_000;
const FIRST: Partition = ("t", 0);
const ALL: [Partition; 3] = [FIRST, ("t", 1), ("t", 2)];

fn with_stream(configs: &[(&str, &str)]) -> World {
    let mut world = three_cores();
    world.create("t", 3, configs).unwrap();
    world
}

fn begin(world: &mut World, id: &'static str) -> Transactor {
    Transactor::init(world, id, MINUTE).unwrap()
}

/// In one fetch, and in a fetch for each batch.
#[track_caller]
fn assert_committed(world: &mut World, partition: Partition, values: &[&str], stable: i64) {
    for max_bytes in [1 << 20, 1] {
        let (found, end) = committed(world, partition, max_bytes);
        assert_eq!(
            (found.iter().map(String::as_str).collect::<Vec<_>>(), end),
            (values.into(), stable)
        );
    }
}

fn payloads(subscriber: &mut Mqtt, world: &mut World) -> Vec<&'static [u8]> {
    subscriber.take_all(world).iter().map(|message| message.payload).collect()
}

#[test]
fn of_interleaved_transactions_only_committed_records_are_seen_and_markers_take_offsets() {
    let world = &mut with_stream(&[]);
    let [mut kept, mut dropped, mut open] = ["kept", "dropped", "open"].map(|id| begin(world, id));
    let mut live = Mqtt::on(world, 1, "live");
    live.subscribe(world, "t", Qos::AtLeastOnce);
    assert_eq!(dropped.write(world, FIRST, "x"), Ok(0));
    assert_eq!(kept.write(world, FIRST, "a"), Ok(1));
    world.append(FIRST, &[Record::new(2, "plain")]).unwrap();
    kept.end(world, true).unwrap();
    assert_committed(world, FIRST, &[], 0);
    live.expect_nothing(world);

    assert_eq!(open.write(world, FIRST, "late"), Ok(4));
    dropped.end(world, false).unwrap();
    assert_eq!(dropped.write(world, FIRST, "b"), Ok(6));
    dropped.end(world, true).unwrap();
    assert_committed(world, FIRST, &["a", "plain"], 4);
    assert_eq!(payloads(&mut live, world), [&b"a"[..], b"plain"]);
    assert_eq!(world.bounds(FIRST), Ok((0, 8)));
    let latest = ListOffsetsPartition::default().with_timestamp(-1);
    let topics =
        vec![ListOffsetsTopic::default().with_name(text("t").into()).with_partitions(vec![latest])];
    let request = ListOffsetsRequest::default().with_isolation_level(1).with_topics(topics);
    assert_eq!(world.call(7, &request).unwrap().topics[0].partitions[0].offset, 4);

    // The open one outlives a power cut, and is then published to those who have come since.
    world.run_for(Duration::from_millis(200));
    cut_power(world, 2);
    assert_committed(world, FIRST, &["a", "plain"], 4);
    let mut live = Mqtt::on(world, 1, "live");
    live.subscribe(world, "t", Qos::AtLeastOnce);
    assert_eq!(world.produce(FIRST, open.batch(FIRST, "later")), Ok(8));
    open.end(world, true).unwrap();
    assert_committed(world, FIRST, &["a", "plain", "late", "b", "later"], 10);
    assert_eq!(payloads(&mut live, world), [&b"late"[..], b"b", b"later"]);

    let mut reader = Mqtt::on(world, 0, "reader");
    let from_first = properties(&[Property::UserProperty("mq.from", "first")]);
    reader.send_subscribe(world, "$stream/t", options(Qos::AtLeastOnce), from_first);
    reader.suback(world);
    assert_eq!(payloads(&mut reader, world), [&b"a"[..], b"plain", b"late", b"b", b"later"]);
}

#[test]
fn a_committed_fetch_waits_through_an_open_transaction_and_wakes_at_its_end() {
    let world = &mut with_stream(&[]);
    let mut producer = begin(world, "p");
    let (wire, mut frame, mut answer) =
        (world.network.connect(Origin::Kafka), Vec::new(), Vec::new());
    let fetch = committed_fetch(FIRST, 0, 1000).with_min_bytes(1).with_max_wait_ms(50_000);
    encode_request(&mut frame, 0, None, 12, &fetch).unwrap();
    world.network.write(wire, &frame);
    producer.write(world, FIRST, "value").unwrap();
    world.run_for(Duration::from_secs(1));
    assert!(world.network.read(wire, &mut answer) && answer.is_empty());
    producer.end(world, true).unwrap();
    world.run_for(Duration::from_millis(20));
    assert!(world.network.read(wire, &mut answer) && answer.windows(5).any(|at| at == b"value"));
}

#[test]
fn a_new_incarnation_aborts_and_fences_the_old_one() {
    let world = &mut with_stream(&[]);
    let mut old = begin(world, "p");
    old.write(world, FIRST, "zombie").unwrap();
    let mut new = begin(world, "p");
    assert_eq!((new.producer, new.epoch), (old.producer, old.epoch + 1));
    assert_eq!(world.produce(FIRST, old.batch(FIRST, "more")), Err(InvalidProducerEpoch));
    assert_eq!(old.add(world, &ALL), Err(ProducerFenced));
    assert_eq!(old.end(world, true), Err(ProducerFenced));
    let before_fencing = world.call(1, &old.end_request(true)).unwrap();
    assert_eq!(before_fencing.error_code, InvalidProducerEpoch.code());
    let revival = Transactor::init_request("p", MINUTE).with_producer_id(old.producer.into());
    let revival = world.call(4, &revival.with_producer_epoch(old.epoch)).unwrap();
    assert_eq!(revival.error_code, ProducerFenced.code());
    new.write(world, FIRST, "heir").unwrap();
    new.end(world, true).unwrap();
    assert_committed(world, FIRST, &["heir"], 4);
}

#[test]
fn a_producer_may_raise_its_own_epoch_and_ask_again_if_the_answer_is_lost() {
    let world = &mut with_stream(&[]);
    let first = begin(world, "p");
    let request = Transactor::init_request("p", MINUTE).with_producer_id(first.producer.into());
    let request = request.with_producer_epoch(first.epoch);
    for _ in 0..2 {
        let response = world.call(4, &request).unwrap();
        assert_eq!((response.error_code, response.producer_epoch), (0, first.epoch + 1));
    }
}

#[test]
fn ids_and_participants_share_a_memory_limit_and_an_ended_transaction_frees_its_part() {
    let mut settings = settings(1);
    // Two ids of one letter, and three partitions.
    settings.limits.transaction_memory = 2 * 515 + 3 * 128;
    let world = &mut World::started(settings);
    world.create("t", 3, &[]).unwrap();
    let [first, second] = ["p", "q"].map(|id| begin(world, id));
    assert_eq!(Transactor::init(world, "r", MINUTE).err(), Some(CoordinatorNotAvailable));
    first.add(world, &ALL).unwrap();
    cut_power(world, 1);
    assert_eq!(second.add(world, &[FIRST]), Err(CoordinatorNotAvailable));
    first.add(world, &ALL).unwrap();
    first.end(world, false).unwrap();
    second.add(world, &ALL).unwrap();
}

#[test]
fn a_transaction_that_outstays_its_timeout_is_aborted_also_after_a_restart() {
    for restarts in [false, true] {
        let world = &mut with_stream(&[]);
        let mut slow = Transactor::init(world, "slow", 2000).unwrap();
        slow.write(world, FIRST, "x").unwrap();
        world.append(FIRST, &[Record::new(1, "behind")]).unwrap();
        if restarts {
            cut_power(world, 1);
        }
        world.run_for(Duration::from_millis(1500));
        assert_committed(world, FIRST, &[], 0);
        world.run_for(Duration::from_secs(1));
        assert_committed(world, FIRST, &["behind"], 3);
        assert_eq!(slow.end(world, true), Err(ProducerFenced));
    }
}

#[test]
fn each_misuse_gets_kafkas_code_and_opens_no_transaction() {
    let world = &mut with_stream(&[]);
    for timeout in [0, 900_001] {
        assert_eq!(Transactor::init(world, "p", timeout).err(), Some(InvalidTransactionTimeout));
    }
    assert_eq!(Transactor::init(world, "", MINUTE).err(), Some(InvalidRequest));
    assert_eq!(Transactor::new("nobody", 1, 0).add(world, &ALL), Err(InvalidProducerIdMapping));
    let mut producer = begin(world, "p");
    assert_eq!(
        Transactor::new("p", producer.producer + 1, 0).end(world, true),
        Err(InvalidProducerIdMapping)
    );
    assert_eq!(producer.end(world, true), Err(InvalidTxnState));
    assert_eq!(producer.add(world, &[FIRST, ("t", 9)]), Err(OperationNotAttempted));
    assert_eq!(producer.add(world, &[("t", 9)]), Err(UnknownTopicOrPartition));
    assert_eq!(
        world.produce(FIRST, producer.clone().batch(FIRST, "unadded")),
        Err(InvalidTxnState)
    );

    producer.write(world, FIRST, "a").unwrap();
    let own =
        tercet::unstable::batch::Producer { id: producer.producer, epoch: 0, base_sequence: 1 };
    assert_eq!(
        world.produce(FIRST, batch(&[Record::new(0, "outside")], -1, Some(own))),
        Err(InvalidTxnState)
    );
    producer.end(world, true).unwrap();
    assert_eq!(
        (producer.end(world, true), producer.end(world, false)),
        (Ok(()), Err(InvalidTxnState))
    );
    assert_eq!(world.produce(FIRST, producer.batch(FIRST, "late")), Err(InvalidTxnState));
    assert_committed(world, FIRST, &["a"], 2);
}

#[test]
fn a_commit_that_the_power_interrupts_anywhere_is_whole_or_not_at_all() {
    let mut outcomes = Vec::new();
    for micros in (0..3000).step_by(150) {
        let world = &mut with_stream(&[("mq.sync", "interval")]);
        let mut producer = begin(world, "p");
        ALL.iter().for_each(|partition| assert_eq!(producer.write(world, *partition, "v"), Ok(0)));
        let (wire, mut frame) = (world.network.connect(Origin::Kafka), Vec::new());
        encode_request(&mut frame, 0, None, 3, &producer.end_request(true)).unwrap();
        world.network.write(wire, &frame);
        world.run_for(Duration::from_micros(micros));
        cut_power(world, 2);
        begin(world, "p");
        let counts = ALL.map(|partition| committed(world, partition, 1000).0.len());
        assert!(counts == [0; 3] || counts == [1; 3], "{counts:?} after {micros} µs");
        outcomes.push(counts[0]);
    }
    assert_eq!((outcomes.first(), outcomes.last()), (Some(&0), Some(&1)));
}

#[test]
fn compaction_removes_aborted_records_and_markers_and_lets_neither_supersede_a_value() {
    let compacted =
        [("cleanup.policy", "compact"), ("segment.ms", "1000"), ("min.cleanable.dirty.ratio", "0")];
    let world = &mut with_stream(&compacted);
    let mut producer = begin(world, "p");
    for (value, is_commit) in
        [("k=old", true), ("k=new", true), ("k=aborted", false), ("j=1", true)]
    {
        producer.write(world, FIRST, value).unwrap();
        producer.end(world, is_commit).unwrap();
    }
    world.run_for(Duration::from_secs(5));
    assert_committed(world, FIRST, &["k=new", "j=1"], 8);
    cut_power(world, 2);

    // An open transaction holds compaction back, and supersedes nothing.
    world.append(FIRST, &[Record::keyed(8, "i", Some("i=1"))]).unwrap();
    world.run_for(Duration::from_secs(5));
    producer.write(world, FIRST, "k=open").unwrap();
    world.run_for(Duration::from_secs(5));
    assert_committed(world, FIRST, &["k=new", "j=1", "i=1"], 9);
    let offsets: Vec<_> =
        world.records(FIRST).unwrap().iter().map(|record| record.offset).collect();
    assert_eq!(offsets, [2, 6, 8, 9]);
}

#[test]
fn a_transaction_ends_although_one_of_its_topics_is_deleted() {
    let world = &mut with_stream(&[]);
    world.create("other", 1, &[]).unwrap();
    let mut producer = begin(world, "p");
    producer.write(world, ("other", 0), "x").unwrap();
    producer.write(world, FIRST, "a").unwrap();
    world.delete("other").unwrap();
    producer.end(world, true).unwrap();
    assert_committed(world, FIRST, &["a"], 2);
}

#[test]
fn transactions_and_producers_can_be_listed_and_described() {
    let world = &mut with_stream(&[]);
    let (mut open, idle) = (begin(world, "open"), begin(world, "idle"));
    world.append(FIRST, &[Record::new(0, "plain")]).unwrap();
    open.write(world, FIRST, "a").unwrap();
    open.add(world, &[("t", 2)]).unwrap();

    let mut listed = |states: &[&str], producers: Vec<ProducerId>| {
        let request = ListTransactionsRequest::default().with_producer_id_filters(producers);
        let response = world
            .call(0, &request.with_state_filters(states.iter().map(|name| text(name)).collect()))
            .unwrap();
        let mut ids: Vec<_> = response
            .transaction_states
            .iter()
            .map(|each| each.transactional_id.to_string())
            .collect();
        ids.sort();
        (ids.join(" "), response.unknown_state_filters.len())
    };
    assert_eq!(listed(&[], vec![]), ("idle open".into(), 0));
    assert_eq!(listed(&["Ongoing", "Odd"], vec![]), ("open".into(), 1));
    assert_eq!(listed(&[], vec![idle.producer.into()]), ("idle".into(), 0));

    let ids = ["open", "nobody"].map(|id| text(id).into()).into();
    let described =
        world.call(0, &DescribeTransactionsRequest::default().with_transactional_ids(ids)).unwrap();
    let [found, missing] = &described.transaction_states[..] else { panic!("{described:?}") };
    assert_eq!((&*found.transaction_state, found.transaction_timeout_ms), ("Ongoing", MINUTE));
    assert_eq!((&**found.topics[0].topic, &found.topics[0].partitions[..]), ("t", &[0, 2][..]));
    assert_eq!(missing.error_code, TransactionalIdNotFound.code());

    let topic = TopicRequest::default().with_name(text("t").into()).with_partition_indexes(vec![0]);
    let response =
        world.call(0, &DescribeProducersRequest::default().with_topics(vec![topic])).unwrap();
    let [known] = &response.topics[0].partitions[0].active_producers[..] else {
        panic!("{response:?}")
    };
    assert_eq!(
        (known.producer_id.0, known.last_sequence, known.current_txn_start_offset),
        (open.producer, 0, 1)
    );
}
