//! MQTT clients as members of a consumer group: one set of offsets, hand-overs and refusals.

use std::collections::BTreeSet;
use std::ops::Range;

use tercet::unstable::codec::kafka::messages::CreatePartitionsRequest;
use tercet::unstable::codec::kafka::messages::create_partitions_request::CreatePartitionsTopic;
use tercet::unstable::codec::mqtt::{Packet, Property, Publish, Qos, ReasonCode};

use super::*;
use crate::script::device::Device;
use crate::script::mqtt::{Mqtt, id_on, options, properties};
use crate::support::groups::consumer_bytes;
use crate::support::kafka::Record;

const FILTER: &str = "$share/g/$stream/t/#";

type Place = (i32, i64);

fn append(world: &mut World, partitions: Range<i32>, offsets: Range<i64>) {
    let records: Vec<_> = offsets.map(|offset| Record::new(offset, offset)).collect();
    partitions.for_each(|index| world.append(("t", index), &records).unwrap());
}

fn grid(partitions: Range<i32>, offsets: Range<i64>) -> Vec<Place> {
    partitions.flat_map(|index| offsets.clone().map(move |offset| (index, offset))).collect()
}

fn place(message: &Publish<'_>) -> Place {
    let find = |name| message.properties.user_properties().find(|it| it.0 == name).unwrap().1;
    (find("mq.partition").parse().unwrap(), find("mq.offset").parse().unwrap())
}

fn ask(world: &mut World, client: &mut Mqtt, filter: &str, from: &str) -> (ReasonCode, String) {
    let from = properties(&[Property::UserProperty("mq.from", from)]);
    client.send_subscribe(world, filter, options(Qos::AtLeastOnce), from);
    let Packet::SubAck(answer) = client.next(world) else { panic!("no SUBACK") };
    let reason = answer.properties.reason_string().unwrap_or_default();
    (answer.reasons.iter().next().unwrap(), reason.into())
}

fn member(world: &mut World, core: u8, name: &str, from: &str) -> Mqtt {
    let mut client = Mqtt::on(world, core, name);
    assert_eq!(ask(world, &mut client, FILTER, from).0, ReasonCode::GrantedQos1);
    client
}

/// All that comes, acknowledged, in the order of partitions and offsets.
fn take(world: &mut World, client: &mut Mqtt) -> Vec<Place> {
    let mut places: Vec<_> = client.take_all(world).iter().map(place).collect();
    places.sort_by_key(|(partition, _)| *partition);
    places
}

fn offsets(world: &mut World) -> [i64; 4] {
    [0, 1, 2, 3].map(|index| world.offset("g", ("t", index)))
}

#[test]
fn a_consumer_moves_from_kafka_to_mqtt_and_back_with_no_gap_or_repeat() {
    let world = &mut world();
    append(world, 0..2, 0..5);
    let kafka = Classic::new("g", "t").alone(world, b"");
    kafka.me.commit(world, T0, 3).unwrap();
    kafka.leave(world).unwrap();

    let mut client = member(world, 1, "m", "first");
    let messages: Vec<_> = (0..7).map(|_| client.message(world)).collect();
    assert!(messages.iter().all(|message| message.topic == "$stream/t/t"));
    let places = BTreeSet::from_iter(messages.iter().map(place));
    assert!(places.into_iter().eq([grid(0..1, 3..5), grid(1..2, 0..5)].concat()));
    for message in messages.iter().filter(|message| place(message) != (1, 2)) {
        client.acknowledge(world, message);
    }
    assert_eq!(client.unsubscribe(world, &[FILTER]), [ReasonCode::Success]);
    crash(world);
    assert_eq!(offsets(world), [5, 2, 0, 0]);
    Classic::new("g", "t").alone(world, b"");
}

#[test]
fn acknowledgements_are_on_disk_within_a_second_and_the_first_start_is_the_groups() {
    let mut world = World::new(0, settings(3));
    world.settings.sync_interval = 60 * SECOND;
    let world = &mut world;
    world.start().unwrap();
    world.create("t", 4, &[]).unwrap();
    append(world, 0..4, 0..2);
    member(world, 2, "m", "next");
    crash(world);
    append(world, 0..4, 2..4);
    let mut client = member(world, 0, "m", "next");
    for _ in 0..8 {
        let message = client.message(world);
        assert!(place(&message).1 >= 2);
        client.acknowledge(world, &message);
        world.run_for(Duration::from_millis(10));
    }
    world.run_for(SECOND);
    crash(world);
    assert_eq!(offsets(world), [4; 4]);
}

#[test]
fn a_clean_stop_commits_the_last_acknowledgements_from_any_core() {
    for core in 0..3 {
        let world = &mut world();
        append(world, 0..1, 0..2);
        let mut client = member(world, core, "m", "first");
        for _ in 0..2 {
            let message = client.message(world);
            client.acknowledge(world, &message);
            world.run_for(Duration::from_millis(10));
        }
        world.stop();
        world.start().unwrap();
        assert_eq!(world.offset("g", T0), 2, "from core {core}");
    }
}

#[test]
fn a_partition_moves_once_its_holder_has_acknowledged_all_or_has_had_its_time() {
    let world = &mut world();
    append(world, 0..4, 0..2);
    let mut old = member(world, 0, "old", "first");
    let held: Vec<_> = (0..8).map(|_| old.message(world)).collect();
    let mut new = member(world, 1, "new", "first");
    append(world, 0..4, 2..3);
    assert_eq!(take(world, &mut old), grid(0..2, 2..3));
    new.expect_nothing(world);
    assert_eq!(&*world.describe_classic("g").group_state, "PreparingRebalance");
    for message in held.iter().filter(|message| place(message) != (3, 1)) {
        old.acknowledge(world, message);
    }
    assert_eq!(take(world, &mut new), [(2, 2)]);
    world.run_for(10 * SECOND);
    assert_eq!(take(world, &mut new), grid(3..4, 1..3));
    held.iter().for_each(|message| old.acknowledge(world, message));
    new.vanish(world);
    append(world, 0..4, 3..4);
    assert_eq!(take(world, &mut old), grid(0..4, 3..4));
}

/// Members come and go at random, in the middle of their reading.
fn churn(seed: u64, with_faults: bool) -> Vec<Place> {
    const ROUNDS: i64 = 25;
    let (world, mut random) = (&mut world(), fastrand::Rng::with_seed(seed));
    let (mut members, mut acknowledged) = (Vec::<Mqtt>::new(), Vec::new());
    for round in 0..ROUNDS {
        append(world, 0..4, round * 2..round * 2 + 2);
        let core = random.u8(..world.settings.cores as u8);
        members.extend(random.bool().then(|| member(world, core, &format!("m{round}-"), "first")));
        for client in &mut members {
            while let Some(Packet::Publish(message)) = client.poll(world) {
                client.acknowledge(world, &message);
                acknowledged.push(place(&message));
            }
        }
        if with_faults && random.u8(..8) == 0 {
            members.clear();
            crash(world);
        } else if !members.is_empty() && random.u8(..3) == 0 {
            let mut leaver = members.swap_remove(random.usize(..members.len()));
            if with_faults {
                leaver.vanish(world)
            } else {
                acknowledged.extend(take(world, &mut leaver));
                leaver.disconnect(world)
            }
        }
    }
    members.push(member(world, 0, "last", "first"));
    for _ in 0..3 {
        members.iter_mut().for_each(|client| acknowledged.extend(take(world, client)));
    }
    world.run_for(SECOND);
    assert_eq!(offsets(world), [ROUNDS * 2; 4], "seed {seed}");
    acknowledged.sort();
    acknowledged
}

#[test]
fn members_that_come_and_go_acknowledge_each_record_once() {
    (0..6).for_each(|seed| assert_eq!(churn(seed, false), grid(0..4, 0..50), "seed {seed}"));
}

#[test]
fn cut_connections_and_crashes_lose_no_record() {
    for seed in 0..6 {
        let mut places = churn(seed, true);
        places.dedup();
        assert_eq!(places, grid(0..4, 0..50), "seed {seed}");
    }
}

#[test]
fn kafka_members_and_others_refuse_each_other() {
    let world = &mut world();
    let kafka = Classic::new("g", "t").alone(world, b"");
    let mut client = Mqtt::on(world, 1, "m");
    let (code, reason) = ask(world, &mut client, FILTER, "first");
    assert!(code == ReasonCode::ImplementationSpecificError && reason.contains("Kafka members"));
    let (code, _) = ask(world, &mut client, "$share/g/$stream/t/a", "first");
    assert_eq!(code, ReasonCode::TopicFilterInvalid);
    kafka.leave(world).unwrap();
    assert_eq!(ask(world, &mut client, "$share/g/$stream/t", "first").0, ReasonCode::GrantedQos1);

    assert_eq!(Classic::new("g", "t").try_join(world), Err(InconsistentGroupProtocol));
    let refusal = world.call(1, &Managed::new("g", "k", &["t"]).request()).unwrap();
    assert_eq!(checked(refusal.error_code), Err(GroupIdNotFound));
    assert!(refusal.error_message.unwrap().contains("MQTT or AMQP members"));
    assert_eq!(outsider("g").commit(world, T0, 1), Err(UnknownMemberId));
    assert_eq!(world.delete_group("g"), Err(NonEmptyGroup));
    assert_eq!(world.delete_offset("g", T0), Err(GroupSubscribedToTopic));
    assert_eq!(world.list_groups(&[], &[])["g"], "Stable");
    let [described] = &world.describe_classic("g").members[..] else { panic!("not one member") };
    assert_eq!(&*described.client_id, id_on(world, 1, "m"));
    assert_eq!(described.member_assignment, consumer_bytes("t", Some(&[0, 1, 2, 3])));
    client.disconnect(world);
    assert_eq!(world.delete_group("g"), Ok(()));
}

#[test]
fn a_stored_session_joins_again_and_waits_for_kafka_members_to_leave() {
    let world = &mut world();
    append(world, 0..1, 0..1);
    let device = Device(id_on(world, 2, "d"));
    let mut client = Mqtt::accepted(world, device.connect(), false);
    client.subscribe(world, FILTER, Qos::AtLeastOnce);
    client.disconnect(world);
    append(world, 0..1, 1..4);
    crash(world);
    let kafka = Classic::new("g", "t").alone(world, b"");
    kafka.me.commit(world, T0, 2).unwrap();
    let mut client = device.wake(world);
    client.expect_nothing(world);
    kafka.leave(world).unwrap();
    world.run_for(SECOND);
    assert_eq!(take(world, &mut client), grid(0..1, 2..4));
    assert_eq!(client.unsubscribe(world, &[FILTER]), [ReasonCode::Success]);
    crash(world);
    append(world, 0..1, 4..5);
    device.wake(world).expect_nothing(world);
    assert_eq!(world.offset("g", T0), 4);
}

#[test]
fn members_share_new_partitions_and_end_with_their_stream() {
    let world = &mut world();
    let mut members = [0, 1].map(|core| member(world, core, "m", "next"));
    let grown = CreatePartitionsTopic::default().with_name(text("t").into()).with_count(6);
    let request =
        CreatePartitionsRequest::default().with_topics(vec![grown.with_assignments(None)]);
    checked(world.call(3, &request).unwrap().results[0].error_code).unwrap();
    append(world, 0..6, 0..1);
    let mut shares = members.each_mut().map(|client| take(world, client)).concat();
    shares.sort();
    assert_eq!(shares, grid(0..6, 0..1));
    world.delete("t").unwrap();
    for client in &mut members {
        client.expect_close(world, Some(ReasonCode::ImplementationSpecificError));
    }
    assert!(world.describe_classic("g").members.is_empty());
}

#[test]
fn offsets_do_not_expire_under_a_member_or_in_the_crash_that_ends_it() {
    const HOUR: Duration = Duration::from_secs(60 * 60);
    let mut world = World::new(0, settings(2));
    world.settings.sys_interval = Duration::ZERO;
    world.settings.limits.offset_retention = 3 * HOUR;
    let world = &mut world;
    world.start().unwrap();
    world.create("t", 4, &[]).unwrap();
    member(world, 1, "m", "first");
    world.run_for(5 * HOUR + SECOND);
    crash(world);
    world.run_for(2 * HOUR);
    assert_eq!(offsets(world), [0; 4]);
    world.run_for(2 * HOUR);
    assert_eq!(offsets(world), [NO_OFFSET; 4]);
}

#[test]
fn no_reader_is_let_into_a_group_without_a_name() {
    use tercet::unstable::engine::Reply;
    use tercet::unstable::engine::group::{Entrance, GroupError, GroupRequest, Profile};
    use tercet::unstable::mesh::Core;
    use tercet::unstable::shard::Command;

    let world = &mut world();
    let stream = world.ask(Core(0), Command::ListStreams)[0].id();
    let profile = Profile { client: "c".into(), host: [127, 0, 0, 1].into(), instance: None };
    let entrance = Entrance { member: "m".into(), profile, stream, starts: Vec::new() };
    let request = GroupRequest::Enter(entrance).to("");
    let reply = world.ask(Core(0), |answer| Command::Ask(request, answer));
    assert!(matches!(reply, Reply::Group(result) if matches!(*result, Err(GroupError::BadName))));
}
