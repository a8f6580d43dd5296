//! How a connection begins and ends.

use std::time::Duration;

use tercet::unstable::codec::mqtt::*;

use super::*;
use crate::script::mqtt::{Mqtt, id_on, options, properties};

fn with_will<'a>(id: &'a str, delay: Properties<'a>) -> Connect<'a> {
    let will = Will {
        qos: AtMostOnce,
        retain: false,
        properties: delay,
        topic: "wills",
        payload: b"gone",
    };
    Connect { will: Some(will), ..Connect::new(Version::V5, id) }
}

#[test]
fn a_second_connection_takes_the_client_id_and_the_first_ones_will_goes_out() {
    let world = &mut three_cores();
    let mut watcher = Mqtt::on(world, 1, "watcher");
    watcher.subscribe(world, "wills", AtMostOnce);
    let id = id_on(world, 2, "device");
    let (mut first, _) = Mqtt::connect_with(world, with_will(id, Properties::EMPTY));
    first.subscribe(world, "t", AtMostOnce);

    let (mut second, answer) = Mqtt::connect_with(world, Connect::new(Version::V5, id));
    first.expect_close(world, Some(ReasonCode::SessionTakenOver));
    assert!(!answer.session_present);
    assert_eq!(watcher.message(world).payload, b"gone");
    watcher.publish(world, "t", b"for the old session", AtMostOnce);
    second.expect_nothing(world);
    let connections: Vec<_> = world.status().iter().map(|core| core.subscriptions).collect();
    assert_eq!(connections, [0, 1, 0]);
}

#[test]
fn a_will_goes_out_unless_the_client_disconnects_normally() {
    let world = &mut three_cores();
    let mut watcher = Mqtt::on(world, 0, "watcher");
    watcher.subscribe(world, "wills", AtMostOnce);
    let lasting = properties(&[Property::SessionExpiryInterval(60)]);
    let connect = Connect { properties: lasting, ..with_will("polite", Properties::EMPTY) };
    let (mut polite, _) = Mqtt::connect_with(world, connect);
    polite.send(
        world,
        Packet::Disconnect(Disconnect { reason: ReasonCode::Success, properties: lasting }),
    );
    polite.expect_close(world, None);
    watcher.expect_nothing(world);

    let delayed = properties(&[Property::WillDelayInterval(60), Property::ContentType("text")]);
    let (cut, _) = Mqtt::connect_with(world, with_will("cut", delayed));
    world.network.cut(cut.wire);
    world.run_for(Duration::from_millis(10));
    let Some(Packet::Publish(will)) = watcher.poll(world) else {
        panic!("the session ended, so the will is due")
    };
    assert_eq!(will.properties.iter().collect::<Vec<_>>(), [Property::ContentType("text")]);
}

#[test]
fn connack_withholds_no_feature_and_says_the_limits() {
    let world = &mut three_cores();
    let lasting = properties(&[Property::SessionExpiryInterval(3600)]);
    let (mut client, answer) =
        Mqtt::connect_with(world, Connect { properties: lasting, ..Connect::new(Version::V5, "") });
    let offered = answer.properties;
    assert_eq!(offered.session_expiry_interval(), None);
    assert_eq!((offered.retain_available(), offered.shared_subscription_available()), (None, None));
    assert_eq!(offered.maximum_packet_size(), Some(16 << 20));
    let (_, other) = Mqtt::connect_with(world, Connect::new(Version::V5, ""));
    assert_ne!(
        offered.assigned_client_identifier().unwrap(),
        other.properties.assigned_client_identifier().unwrap()
    );

    client.send_subscribe(world, "$share/g/t", options(AtMostOnce), Properties::EMPTY);
    assert_eq!(client.suback(world), ReasonCode::granted(AtMostOnce));
}

#[test]
fn a_bad_connect_is_refused_in_the_clients_own_terms() {
    let world = &mut three_cores();
    let nameless = Connect { clean_start: false, ..Connect::new(Version::V311, "") };
    let with_method = Connect {
        properties: properties(&[Property::AuthenticationMethod("x")]),
        ..Connect::new(Version::V5, "a")
    };
    for (connect, reason) in [
        (nameless, ReasonCode::ClientIdentifierNotValid),
        (with_method, ReasonCode::BadAuthenticationMethod),
    ] {
        let (mut client, answer) = Mqtt::connect_with(world, connect);
        assert_eq!(answer.reason, reason);
        client.expect_close(world, None);
    }

    let mut future = Mqtt::open(world, Version::V311);
    world.network.write(future.wire, b"\x10\x0d\x00\x04MQTT\x06\x02\x00\x00\x00\x01a");
    assert_eq!(
        future.next(world),
        Packet::ConnAck(ConnAck::new(ReasonCode::UnsupportedProtocolVersion))
    );

    let mut hasty = Mqtt::open(world, Version::V5);
    hasty.publish(world, "t", b"", AtMostOnce);
    hasty.expect_close(world, None);
}

#[test]
fn connect_and_publish_give_the_same_in_one_segment_or_a_byte_at_a_time() {
    for largest_part in [1, 2, 7, 1 << 20] {
        let world = &mut three_cores();
        world.network.largest_part = largest_part;
        let mut subscriber = Mqtt::on(world, 1, "subscriber");
        subscriber.subscribe(world, "t", AtMostOnce);
        let mut publisher = Mqtt::open(world, Version::V311);
        publisher.send(
            world,
            Packet::Connect(Connect::new(Version::V311, id_on(world, 2, "publisher"))),
        );
        let payloads = [vec![1; 200], vec![2; 9000], vec![], vec![3; 5]];
        payloads.iter().for_each(|payload| publisher.publish(world, "t", payload, AtMostOnce));
        world.network.close(publisher.wire);
        for payload in payloads {
            assert_eq!(subscriber.message(world).payload, payload);
        }
    }
}

#[test]
fn silence_ends_a_connection_at_one_and_a_half_keep_alives_and_never_with_none() {
    let mut settings = world::settings(3);
    // Days of `$SYS` figures would take minutes to simulate.
    settings.sys_interval = Duration::ZERO;
    let world = &mut World::started(settings);
    let mut patient = Mqtt::on(world, 1, "patient");
    let (mut client, _) =
        Mqtt::connect_with(world, Connect { keep_alive: 10, ..Connect::new(Version::V5, "a") });
    for _ in 0..3 {
        world.run_for(Duration::from_millis(14_900));
        client.send(world, Packet::PingReq);
        assert_eq!(client.next(world), Packet::PingResp);
    }
    world.run_for(Duration::from_millis(15_100));
    assert!(!client.is_open(world));
    client.expect_close(world, Some(ReasonCode::KeepAliveTimeout));
    world.run_for(Duration::from_secs(1_000_000));
    patient.expect_nothing(world);
}

#[test]
fn a_socket_that_sends_no_whole_connect_is_closed_after_ten_seconds() {
    let world = &mut three_cores();
    let mut client = Mqtt::open(world, Version::V5);
    world.run_for(Duration::from_millis(9_900));
    world.network.write(client.wire, b"\x10");
    client.expect_nothing(world);
    world.run_for(Duration::from_millis(100));
    assert!(!client.is_open(world));
}

#[test]
fn a_bad_packet_ends_only_its_own_connection_with_its_reason() {
    let world = &mut three_cores();
    let mut bystander = Mqtt::on(world, 1, "bystander");
    bystander.subscribe(world, "#", AtMostOnce);
    let too_deep = [&b"\x30\x84\x01\x00\x81"[..], &[b'/'; 129], b"\x00"].concat();
    let cases: [(&[u8], _); 8] = [
        (b"\x30\xff\xff\xff\x7f", ReasonCode::PacketTooLarge),
        (b"\x30\xff\xff\xff\xff\x01", ReasonCode::MalformedPacket),
        (b"\x36\x06\x00\x01t\x00\x01\x00", ReasonCode::MalformedPacket),
        (b"\x30\x04\x00\x01#\x00", ReasonCode::TopicNameInvalid),
        (&too_deep, ReasonCode::TopicNameInvalid),
        (b"\x30\x06\x00\x00\x03\x23\x00\x01", ReasonCode::ProtocolError),
        (b"\x30\x07\x00\x01t\x03\x23\x00\x41", ReasonCode::TopicAliasInvalid),
        (b"\xd0\x00", ReasonCode::ProtocolError),
    ];
    for (bytes, reason) in cases {
        let mut client = Mqtt::on(world, 1, "bad");
        world.network.write(client.wire, bytes);
        client.expect_close(world, Some(reason));
    }
    bystander.expect_nothing(world);
}

#[test]
fn a_stop_tells_clients_why() {
    let world = &mut three_cores();
    let mut client = Mqtt::on(world, 2, "a");
    world.stop();
    client.expect_close(world, Some(ReasonCode::ServerShuttingDown));
}
