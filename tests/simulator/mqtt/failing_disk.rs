//! Stored sessions on a disk that takes no writes: what waits for it is bounded, and is answered
//! only once it is synced.

use std::time::Duration;

use tercet::unstable::codec::mqtt::*;

use super::*;
use crate::script::device::Device;
use crate::script::mqtt::{MOMENT, Mqtt, id_on};

const SECOND: Duration = Duration::from_secs(1);

fn connected(world: &mut World) -> Mqtt {
    Mqtt::accepted(world, Device("d").connect(), false)
}

#[test]
fn a_client_that_repeats_pubrec_is_read_no_further_until_the_disk_answers() {
    let world = &mut World::started(world::settings(1));
    let mut client = connected(world);
    client.subscribe(world, "t", ExactlyOnce);
    let message = Publish { topic: "t", qos: ExactlyOnce, ..Default::default() };
    Mqtt::on(world, 0, "p").hand_over(world, message);
    let message = client.message(world);

    world.disk.failure_rate = 1.0;
    (0..5_000).for_each(|_| client.acknowledge(world, &message));
    client.send(world, Packet::PingReq);
    world.run_for(SECOND);
    client.expect_nothing(world);
    world.disk.failure_rate = 0.0;
    let answers: Vec<_> = (0..5_001).map(|_| client.next(world)).collect();
    assert_eq!(answers.iter().filter(|answer| matches!(answer, Packet::PubRel(_))).count(), 5_000);
    assert!(answers.contains(&Packet::PingResp));
}

#[test]
fn a_repeated_pubrel_is_not_answered_while_its_id_is_still_on_disk() {
    let world = &mut three_cores();
    let mut client = connected(world);
    client.publish(world, "t", b"", ExactlyOnce);
    let Packet::PubRec(Ack { packet_id, .. }) = client.next(world) else { panic!("no PUBREC") };
    world.disk.failure_rate = 1.0;
    (0..2)
        .for_each(|_| client.send(world, Packet::PubRel(Ack::new(packet_id, ReasonCode::Success))));
    client.expect_nothing(world);
    world.disk.failure_rate = 0.0;
    (0..2).for_each(|_| assert!(matches!(client.next(world), Packet::PubComp(_))));
}

#[test]
fn a_qos_2_publish_that_its_own_session_cannot_store_is_refused() {
    let world = &mut World::started(world::settings(1));
    let mut client = connected(world);
    world.disk.failure_rate = 1.0;
    // A write must fail before the broker knows.
    Mqtt::open(world, Version::V5).send(world, Packet::Connect(Device("other").connect()));
    world.run_for(SECOND);
    client.publish(world, "t", b"", ExactlyOnce);
    assert_eq!(client.outcome(world), ReasonCode::QuotaExceeded);
}

#[test]
fn a_client_that_reconnects_without_end_is_refused_until_the_disk_has_caught_up() {
    let mut settings = world::settings(3);
    settings.limits.unsynced = 1 << 10;
    let world = &mut World::started(settings);
    let device = Device::asleep(world, 1, "d", "t");
    world.disk.failure_rate = 1.0;
    let answer = (0..200).find_map(|_| {
        let mut client = Mqtt::open(world, Version::V5);
        client.send(world, Packet::Connect(device.connect()));
        world.run_for(MOMENT);
        client.poll(world)
    });
    let Some(Packet::ConnAck(answer)) = answer else { panic!("no CONNACK, but {answer:?}") };
    assert_eq!(answer.reason, ReasonCode::ServerUnavailable);
    let (_, answer) = Mqtt::connect_with(
        world,
        Connect { version: Version::V311, properties: Properties::EMPTY, ..device.connect() },
    );
    assert_eq!(answer.reason, ReasonCode::ServerUnavailable);
    Mqtt::on(world, 1, "passing");

    world.disk.failure_rate = 0.0;
    world.run_for(10 * SECOND);
    device.wake(world);
}

#[test]
fn a_wait_for_the_disk_does_not_count_toward_the_keep_alive() {
    let world = &mut three_cores();
    let connect = Connect { keep_alive: 2, ..Device(id_on(world, 1, "d")).connect() };
    let mut client = Mqtt::open(world, Version::V5);
    world.disk.failure_rate = 1.0;
    client.send(world, Packet::Connect(connect));
    world.run_for(5 * SECOND);
    world.disk.failure_rate = 0.0;
    assert!(matches!(client.next(world), Packet::ConnAck(_)));
    world.run_for(2 * SECOND);
    client.expect_nothing(world);
    client.expect_close(world, Some(ReasonCode::KeepAliveTimeout));
}
