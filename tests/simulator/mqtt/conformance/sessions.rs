//! Sessions that outlast their connection, and the broker's process.

use super::exchanges::TRAVELLING;
use super::*;

pub const HOUR: u32 = 3600;

pub fn begin(world: &mut World, version: Version, id: &str) -> Mqtt {
    Mqtt::accepted(world, lasting(version, id, HOUR), false)
}

#[track_caller]
pub fn resume(world: &mut World, version: Version, id: &str) -> Mqtt {
    Mqtt::accepted(world, lasting(version, id, HOUR), true)
}

/// A resumed MQTT 5 session whose CONNECT sets `limit` too.
pub fn resume_with(world: &mut World, id: &str, limit: Property<'_>) -> Mqtt {
    let properties = properties(&[Property::SessionExpiryInterval(HOUR), limit]);
    Mqtt::accepted(world, Connect { properties, ..lasting(V5, id, HOUR) }, true)
}

pub fn subscribed(world: &mut World, version: Version) -> Mqtt {
    let mut device = begin(world, version, "device");
    device.subscribe(world, "t/#", ExactlyOnce);
    device
}

pub fn publish(world: &mut World, payload: &str, qos: Qos) {
    Mqtt::on(world, 0, "p").hand_over(world, message("t/x", payload, qos));
}

#[test]
fn a_session_keeps_its_subscriptions_and_what_came_for_them_meanwhile() {
    across_each_outage(|world, version, outage| {
        let mut device = subscribed(world, version);
        device.subscribe(world, "low", AtLeastOnce);
        device.subscribe(world, "dropped", AtLeastOnce);
        device.unsubscribe(world, &["dropped"]);
        outage.strike(world, [device]);
        publish(world, "one", AtLeastOnce);
        publish(world, "two", ExactlyOnce);
        let mut publisher = Mqtt::on(world, 0, "p");
        publisher.hand_over(world, message("low", "lowered", ExactlyOnce));
        publisher.hand_over(world, message("dropped", "unwanted", AtLeastOnce));
        outage.strike(world, []);

        begin(world, version, "another").expect_nothing(world);
        let mut device = resume(world, version, "device");
        let messages = device.take_all(world);
        assert_eq!(payloads(&messages), ["one", "two", "lowered"]);
        assert!(messages.iter().map(|m| m.qos).eq([AtLeastOnce, ExactlyOnce, AtLeastOnce]));
        publish(world, "live", AtMostOnce);
        assert_eq!(received(world, &mut device), ["live"]);
    });
}

#[test]
fn a_session_keeps_each_subscriptions_options_and_each_messages_properties() {
    for outage in OUTAGES {
        let world = &mut three_cores();
        let mut device = begin(world, V5, "device");
        let options =
            SubscribeOptions { no_local: true, retain_as_published: true, ..options(AtLeastOnce) };
        let identifier = Property::SubscriptionIdentifier(77);
        device.send_subscribe(world, "t", options, properties(&[identifier]));
        device.suback(world);
        outage.strike(world, [device]);
        let properties = properties(&TRAVELLING);
        let sent = Publish { retain: true, properties, ..message("t", "x", ExactlyOnce) };
        Mqtt::on(world, 0, "p").hand_over(world, sent);
        outage.strike(world, []);

        let mut device = resume(world, V5, "device");
        let [kept] = device.take_all(world)[..] else { panic!("not one copy") };
        assert_eq!((kept.qos, kept.retain), (AtLeastOnce, true));
        assert!(kept.properties.subscription_identifiers().eq([77]));
        assert!(kept.properties.iter().filter(|property| *property != identifier).eq(TRAVELLING));
        device.hand_over(world, message("t", "own", AtLeastOnce));
        device.expect_nothing(world);
    }
}

#[test]
fn a_session_passes_between_versions_and_to_a_connection_that_takes_it_over() {
    let world = &mut three_cores();
    let mut holder = subscribed(world, V5);
    let sent = Publish { properties: properties(&TRAVELLING), ..message("t/x", "x", AtLeastOnce) };
    Mqtt::on(world, 0, "p").hand_over(world, sent);
    let first = holder.message(world);
    for version in [V311, V5, V31, V5] {
        // MQTT 3.1 has no flag for a session that is present.
        let mut next = Mqtt::accepted(world, lasting(version, "device", HOUR), version != V31);
        holder.expect_close(world, holder.version.is_v5().then_some(ReasonCode::SessionTakenOver));
        let properties = if version.is_v5() { first.properties } else { Properties::EMPTY };
        assert_eq!(next.message(world), Publish { dup: true, properties, ..first });
        holder = next;
    }
}

#[test]
fn a_clean_start_ends_the_stored_session_for_good() {
    across_each_outage(|world, version, outage| {
        let mut device = subscribed(world, version);
        publish(world, "in flight", ExactlyOnce);
        device.message(world);
        device.vanish(world);
        publish(world, "queued", AtLeastOnce);

        let clean = Mqtt::accepted(world, Connect::new(version, "device"), false);
        outage.strike(world, [clean]);
        let mut device = begin(world, version, "device");
        publish(world, "live", AtLeastOnce);
        device.expect_nothing(world);
        outage.strike(world, [device]);
        resume(world, version, "device").expect_nothing(world);
    });
}

#[test]
fn a_clean_start_with_an_expiry_begins_an_empty_session_that_lasts() {
    for outage in OUTAGES {
        let world = &mut three_cores();
        subscribed(world, V5).vanish(world);
        publish(world, "queued", AtLeastOnce);
        let connect = Connect { clean_start: true, ..lasting(V5, "device", HOUR) };
        let device = Mqtt::accepted(world, connect, false);
        outage.strike(world, [device]);
        publish(world, "later", AtLeastOnce);
        resume(world, V5, "device").expect_nothing(world);
    }
}

#[test]
fn a_clean_session_leaves_nothing_behind() {
    in_each_version(|world, version| {
        let mut device = Mqtt::accepted(world, Connect::new(version, "device"), false);
        device.subscribe(world, "t/#", AtLeastOnce);
        device.vanish(world);
        publish(world, "x", AtLeastOnce);
        begin(world, version, "device").expect_nothing(world);
    });
}

#[test]
fn unacknowledged_messages_are_sent_again_first_in_order_with_their_ids_and_dup() {
    across_each_outage(|world, version, outage| {
        let mut device = subscribed(world, version);
        let levels = [AtLeastOnce, ExactlyOnce, AtLeastOnce, AtLeastOnce, ExactlyOnce];
        let mut sent = Vec::new();
        for (payload, qos) in ["a", "b", "acknowledged", "c", "d"].into_iter().zip(levels) {
            publish(world, payload, qos);
            sent.push(device.message(world));
        }
        device.acknowledge(world, &sent.remove(2));
        world.run_for(seconds(5));
        outage.strike(world, [device]);
        publish(world, "new", AtLeastOnce);

        let messages = resume(world, version, "device").take_all(world);
        assert_eq!(payloads(&messages), ["a", "b", "c", "d", "new"]);
        for (again, first) in messages.iter().zip(sent) {
            assert_eq!(*again, Publish { dup: true, ..first });
        }
        assert!(!messages[4].dup);
    });
}

#[test]
fn messages_are_sent_again_within_the_new_receive_maximum() {
    for outage in OUTAGES {
        let world = &mut three_cores();
        let mut device = subscribed(world, V5);
        let sent = ["a", "b", "c", "d", "e"].map(|payload| {
            publish(world, payload, AtLeastOnce);
            Publish { dup: true, ..device.message(world) }
        });
        outage.strike(world, [device]);

        let mut device = resume_with(world, "device", Property::ReceiveMaximum(2));
        publish(world, "new", AtLeastOnce);
        assert_eq!(device.message(world), sent[0]);
        for pair in sent.windows(2) {
            assert_eq!(device.message(world), pair[1]);
            device.expect_nothing(world);
            device.acknowledge(world, &pair[0]);
        }
        assert_eq!(device.message(world).payload, b"new");
    }
}

#[test]
fn a_released_message_resumes_with_pubrel_until_its_pubcomp() {
    across_each_outage(|world, version, outage| {
        let mut device = subscribed(world, version);
        let releases = ["a", "b", "c"].map(|payload| {
            publish(world, payload, ExactlyOnce);
            let sent = device.message(world);
            device.acknowledge(world, &sent);
            let release = success(sent.packet_id.unwrap());
            assert_eq!(device.next(world), Packet::PubRel(release));
            release
        });
        for _ in 0..2 {
            outage.strike(world, [device]);
            device = resume(world, version, "device");
            releases.iter().for_each(|ack| assert_eq!(device.next(world), Packet::PubRel(*ack)));
            device.expect_nothing(world);
        }
        releases.iter().for_each(|ack| device.send(world, Packet::PubComp(*ack)));
        world.run_for(seconds(5));
        outage.strike(world, [device]);
        resume(world, version, "device").expect_nothing(world);
    });
}

#[test]
fn a_message_that_the_client_refused_is_not_sent_again() {
    let world = &mut three_cores();
    let mut device = subscribed(world, V5);
    for (qos, answer) in
        [(AtLeastOnce, Packet::PubAck as fn(_) -> _), (ExactlyOnce, Packet::PubRec)]
    {
        publish(world, "x", qos);
        let id = device.message(world).packet_id.unwrap();
        device.send(world, answer(Ack::new(id, ReasonCode::UnspecifiedError)));
    }
    device.expect_nothing(world);
    device.vanish(world);
    resume(world, V5, "device").expect_nothing(world);
}

#[test]
fn a_message_in_flight_is_sent_again_although_it_has_expired_or_lost_its_subscription() {
    across_each_outage(|world, version, outage| {
        let mut device = subscribed(world, version);
        publish(world, "lasting", AtLeastOnce);
        let properties = properties(&[Property::MessageExpiryInterval(5)]);
        let brief = Publish { properties, ..message("t/x", "brief", ExactlyOnce) };
        Mqtt::on(world, 0, "p").hand_over(world, brief);
        let ids = [(); 2].map(|()| device.message(world).packet_id);
        device.unsubscribe(world, &["t/#"]);
        outage.strike(world, [device]);
        world.run_for(seconds(10));
        let messages = resume(world, version, "device").take_all(world);
        assert_eq!(payloads(&messages), ["lasting", "brief"]);
        assert!(messages.iter().map(|message| message.packet_id).eq(ids));
    });
}

#[test]
fn a_qos_2_publish_that_is_repeated_on_a_new_connection_is_delivered_once() {
    across_each_outage(|world, version, outage| {
        subscribed(world, version).vanish(world);
        let mut sender = begin(world, version, "sender");
        for payload in ["first", "second"] {
            for dup in [false, true, true] {
                let sent =
                    Publish { dup, packet_id: Some(id(7)), ..message("t/x", payload, ExactlyOnce) };
                sender.send(world, Packet::Publish(sent));
                assert_eq!(sender.next(world), Packet::PubRec(success(id(7))));
                outage.strike(world, [sender]);
                sender = resume(world, version, "sender");
            }
            sender.send(world, Packet::PubRel(success(id(7))));
            assert_eq!(sender.next(world), Packet::PubComp(success(id(7))));
            outage.strike(world, [sender]);
            sender = resume(world, version, "sender");
        }
        let mut device = resume(world, version, "device");
        assert_eq!(received(world, &mut device), ["first", "second"]);
    });
}

#[test]
fn a_session_expires_its_interval_after_the_connection_ends_and_not_while_it_lasts() {
    for outage in OUTAGES {
        for (absence, is_kept) in [(8, true), (12, false)] {
            println!("{outage:?} for {absence} s");
            let world = &mut three_cores();
            let mut device = Mqtt::accepted(world, lasting(V5, "device", 10), false);
            device.subscribe(world, "t/#", AtLeastOnce);
            world.run_for(seconds(100));
            outage.strike(world, [device]);
            publish(world, "queued", AtLeastOnce);
            world.run_for(seconds(absence));
            let mut device = Mqtt::accepted(world, lasting(V5, "device", 10), is_kept);
            publish(world, "live", AtLeastOnce);
            assert_eq!(device.take_all(world).len(), if is_kept { 2 } else { 0 });
        }
    }
}

#[test]
fn a_session_expires_while_the_broker_is_down_unless_it_has_no_end() {
    let world = &mut three_cores();
    let sessions =
        [(V5, "brief", 60, false), (V5, "endless", u32::MAX, true), (V311, "older", 0, true)];
    for (version, id, expiry, _) in sessions {
        Mqtt::accepted(world, lasting(version, id, expiry), false).disconnect(world);
    }
    world.stop();
    world.run_for(seconds(400 * 86_400));
    world.start().unwrap();
    for (version, id, expiry, is_kept) in sessions {
        Mqtt::accepted(world, lasting(version, id, expiry), is_kept);
    }
}

#[test]
fn the_latest_connect_or_disconnect_sets_the_expiry() {
    for (on_resuming, on_leaving, is_kept) in [
        (0, None, false),
        (5, None, false),
        (5, Some(60), true),
        (60, Some(5), false),
        (60, Some(0), false),
    ] {
        for outage in OUTAGES {
            println!("{on_resuming} s, then {on_leaving:?}, with {outage:?}");
            let world = &mut three_cores();
            begin(world, V5, "device").disconnect(world);
            let mut device = Mqtt::accepted(world, lasting(V5, "device", on_resuming), true);
            let properties = properties(on_leaving.map(Property::SessionExpiryInterval).as_slice());
            device.send(
                world,
                Packet::Disconnect(Disconnect { reason: ReasonCode::Success, properties }),
            );
            device.expect_close(world, None);
            world.run_for(seconds(2));
            outage.strike(world, []);
            world.run_for(seconds(10));
            Mqtt::accepted(world, lasting(V5, "device", HOUR), is_kept);
        }
    }
}

#[test]
fn an_assigned_id_resumes_its_session() {
    for outage in OUTAGES {
        let world = &mut three_cores();
        let (device, answer) = Mqtt::connect_with(world, lasting(V5, "", HOUR));
        outage.strike(world, [device]);
        resume(world, V5, answer.properties.assigned_client_identifier().unwrap());
    }
}

#[test]
fn a_refused_connect_says_nothing_of_a_session_and_leaves_it_whole() {
    let world = &mut three_cores();
    begin(world, V5, "device").disconnect(world);
    for clean_start in [false, true] {
        let properties = properties(&[Property::AuthenticationMethod("x")]);
        let connect = Connect { clean_start, properties, ..Connect::new(V5, "device") };
        let (_, answer) = Mqtt::connect_with(world, connect);
        assert!(answer.reason.is_error() && !answer.session_present);
    }
    resume(world, V5, "device");
}
