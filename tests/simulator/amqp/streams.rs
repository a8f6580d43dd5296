//! Streams as sources: whole, by partition, and for a consumer group.

use std::time::Duration;

use tercet::unstable::codec::mqtt::{Publish, Qos};

use super::*;
use crate::script::mqtt::Mqtt;
use crate::support::groups::Classic;
use crate::support::kafka::{Kafka, Record};

const STREAM: &str = "/streams/s";
const GROUP: &str = "/streams/s/groups/g";

fn from(address: &str, start: impl Encode) -> Source<'_> {
    Source { filter: filter("mq:from", start), ..source(address) }
}

fn place(received: &Received) -> (i32, i64) {
    match ["x-opt-partition", "x-opt-offset"].map(|name| received.annotation(name)) {
        [Some(Data::Int(partition)), Some(Data::Long(offset))] => (partition, offset),
        other => panic!("{other:?} is no place"),
    }
}

#[test]
fn a_reader_begins_where_either_filter_says() {
    on_any_cores(|world| {
        world.create_stream("s", 1, &[]).unwrap();
        fill(world, STREAM, 0..2);
        world.run_for(Duration::from_secs(60));
        let midway = Timestamp(world.now().wall.0);
        fill(world, STREAM, 2..4);
        assert_eq!(numbers(&take_all(world, source(STREAM))), NOTHING);
        for (start, first) in [
            (Data::String("first"), 0),
            (Data::Symbol("last"), 3),
            (Data::String("next"), 4),
            (Data::Ulong(1), 1),
            (Data::Int(3), 3),
            (Data::Timestamp(midway), 2),
            (Data::String("30s"), 2),
            (Data::String("7D"), 0),
        ] {
            for kind in ["mq:from", "rabbitmq:stream-offset-spec"] {
                let read =
                    take_all(world, Source { filter: filter(kind, start), ..source(STREAM) });
                assert_eq!(numbers(&read), Vec::from_iter(first..4), "{start:?}");
                assert!(read.iter().all(|one| place(one) == (0, number(one).into())));
                assert!(read.iter().all(|one| one.message.tail() == numbered(number(one))));
            }
        }
    });
}

#[test]
fn a_reader_of_one_partition_gets_just_that_partitions_part_of_the_whole() {
    on_any_cores(|world| {
        world.create_stream("s", 3, &[("mq.filters", "t/#")]).unwrap();
        (0..12).for_each(|n| crate::script::device::publish(world, 0, &format!("t/{n}"), n..n + 1));
        let whole = take_all(world, from(STREAM, "first"));
        assert_eq!(whole.len(), 12);
        for index in 0..3 {
            let own = Vec::from_iter(
                whole.iter().filter(|one| place(one).0 == index).map(Received::payload),
            );
            let part = take_all(world, from(&format!("{STREAM}/partitions/{index}"), 1u64));
            assert_eq!(Vec::from_iter(part.iter().map(Received::payload)), own[1..]);
        }
    });
}

#[test]
fn a_drain_is_answered_only_at_the_streams_present_end() {
    on_any_cores(|world| {
        world.create_stream("s", 1, &[]).unwrap();
        fill(world, STREAM, 0..3);
        let (mut client, link) = attached(world, receiver_of(from(STREAM, "first")));
        assert_eq!(numbers(&client.drain(world, link, 1)), [0]);
        // The reader has read ahead to what was the end.
        fill(world, STREAM, 3..6);
        client.expect_nothing(world);
        assert_eq!(numbers(&client.drain(world, link, 100)), [1, 2, 3, 4, 5]);
        client.grant(world, link, 1);
        fill(world, STREAM, 6..8);
        assert_eq!(number(&client.receive(world, link)), 6);
        client.expect_nothing(world);
    });
}

#[test]
fn a_selector_passes_over_records_without_using_credit() {
    on_any_cores(|world| {
        world.create_stream("s", 1, &[]).unwrap();
        let (mut client, link) = attached(
            world,
            receiver_of(Source { filter: selector("n IN ('x') OR n > 7"), ..source(STREAM) }),
        );
        fill(world, STREAM, 0..12);
        assert_eq!(numbers(&client.drain(world, link, 3)), [8, 9, 10]);
    });
}

#[test]
fn a_long_stream_is_read_whole_through_small_frames_and_a_narrow_window() {
    let mut settings = world::settings(3);
    settings.limits.subscriber_queue = 4 << 10;
    let world = &mut World::started(settings);
    world.create_stream("s", 1, &[]).unwrap();
    let payloads = Vec::from_iter((0..20).map(|n| [n; 10_000]));
    payloads.iter().for_each(|payload| assert!(send(world, STREAM, payload)));
    let small = Open { max_frame_size: 4_000, ..Open::default() };
    let mut client = Amqp::connect_with(world, small, 2);
    let link = client.attach(world, receiver_of(from(STREAM, "first"))).unwrap();
    client.grant(world, link, u32::MAX);
    for payload in &payloads {
        assert_eq!(client.receive(world, link).payload(), payload);
        client.write(world, client.session_flow());
    }
}

#[test]
fn a_group_goes_on_at_its_lowest_unsettled_offset_and_a_released_record_comes_again() {
    on_any_cores(|world| {
        world.create_stream("s", 1, &[]).unwrap();
        fill(world, STREAM, 0..8);
        let (mut client, link) = attached(world, receiver_of(from(GROUP, "first")));
        let held = client.drain(world, link, 5);
        let outcomes = [ACCEPTED, Rejected::default().into(), RELEASED, modified(true, true)];
        held.iter().zip(outcomes).for_each(|(one, state)| client.settle(world, one, state));
        let again = client.drain(world, link, 3);
        assert_eq!(numbers(&again), [2, 3, 5]);
        again.iter().for_each(|one| client.settle(world, one, ACCEPTED));
        assert_eq!(client.detach(world, link, true), None);

        world.cut_power();
        world.start().unwrap();
        assert_eq!(numbers(&take_all(world, from(GROUP, "first"))), [4, 5, 6, 7]);
        assert_eq!(numbers(&take_all(world, from(GROUP, "first"))), NOTHING);
    });
}

#[test]
fn an_amqp_and_an_mqtt_member_share_a_groups_partitions_and_hand_them_over() {
    on_any_cores(|world| {
        world.create_stream("s", 2, &[]).unwrap();

        let (mut amqp, link) = attached(world, receiver(GROUP));
        let mut mqtt = Mqtt::on(world, 0, "m");
        mqtt.subscribe(world, "$share/g/$stream/s", Qos::AtLeastOnce);
        for index in 0..2 {
            world.append(("s", index), &[Record::new(0, index)]).unwrap();
        }
        let payloads = |all: Vec<Publish<'_>>| Vec::from_iter(all.iter().map(|it| it.payload[0]));
        assert_eq!(payloads(mqtt.take_all(world)), b"1");
        let held = amqp.drain(world, link, 10);
        assert_eq!(Vec::from_iter(held.iter().map(place)), [(0, 0)]);
        assert_eq!(amqp.detach(world, link, true), None);
        assert_eq!(payloads(mqtt.take_all(world)), b"0");
    });
}

#[test]
fn a_record_that_is_too_large_for_a_link_ends_it_and_leaves_no_gap() {
    on_any_cores(|world| {
        world.create_stream("s", 1, &[]).unwrap();
        fill(world, STREAM, 0..1);
        assert!(send(world, STREAM, format!("{:0>500}", 1).as_bytes()));
        fill(world, STREAM, 2..3);
        let (max_message_size, snd_settle_mode) = (Some(400), SenderSettleMode::Settled);
        let attach =
            Attach { max_message_size, snd_settle_mode, ..receiver_of(from(GROUP, "first")) };
        let (mut client, link) = attached(world, attach);
        client.grant(world, link, 10);
        assert_eq!(number(&client.receive(world, link)), 0);
        assert_eq!(client.expect_detach(world, link), Condition::MessageSizeExceeded);
        assert_eq!(numbers(&take_all(world, source(GROUP))), [1, 2]);
    });
}

#[test]
fn a_group_with_kafka_members_refuses_a_link() {
    on_any_cores(|world| {
        world.create_stream("s", 1, &[]).unwrap();
        let member = Classic::new("g", "s").alone(world, b"");
        assert_eq!(refusal(world, receiver(GROUP)), Condition::ResourceLocked);
        member.leave(world).unwrap();
        attached(world, receiver(GROUP));
    });
}

#[test]
fn a_deleted_stream_detaches_its_readers_and_no_other_link() {
    on_any_cores(|world| {
        world.create_stream("s", 2, &[]).unwrap();
        let (mut client, jobs) = attached(world, sender(JOBS));
        let links = [STREAM, "/streams/s/partitions/1", GROUP]
            .map(|address| client.attach(world, receiver(address)).unwrap());
        world.delete("s").unwrap();
        for link in links {
            assert_eq!(client.expect_detach(world, link), Condition::ResourceDeleted);
        }
        assert_eq!(client.send(world, jobs, &numbered(0)), ACCEPTED);
    });
}
