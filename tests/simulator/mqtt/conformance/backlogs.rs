//! What waits for a session that is offline or behind.

use super::limits::resolved;
use super::sessions::{begin, publish, resume, resume_with, subscribed};
use super::*;

#[test]
fn a_queued_message_ages_and_expires() {
    for outage in OUTAGES {
        let world = &mut three_cores();
        subscribed(world, V5).vanish(world);
        for (payload, life) in [("brief", 5), ("long", 60)] {
            let properties = properties(&[Property::MessageExpiryInterval(life)]);
            let sent = Publish { properties, ..message("t/x", payload, AtLeastOnce) };
            Mqtt::on(world, 0, "p").hand_over(world, sent);
        }
        outage.strike(world, []);
        world.run_for(seconds(10));
        let [left] = resume(world, V5, "device").take_all(world)[..] else { panic!("not one") };
        assert_eq!(left.payload, b"long");
        assert!(matches!(left.properties.message_expiry_interval(), Some(49 | 50)));
    }
}

#[test]
fn what_a_session_holds_is_sent_under_the_new_connections_packet_size_and_aliases() {
    let world = &mut three_cores();
    subscribed(world, V5).vanish(world);
    let mut device = resume_with(world, "device", Property::TopicAliasMaximum(5));
    let large = "x".repeat(200);
    for payload in ["a", &large, "b"] {
        publish(world, payload, AtLeastOnce);
        device.message(world);
    }
    device.vanish(world);
    publish(world, &large, AtLeastOnce);
    publish(world, "c", AtLeastOnce);
    let messages = resume_with(world, "device", Property::MaximumPacketSize(100)).take_all(world);
    assert_eq!(payloads(&messages), ["a", "b", "c"]);
    assert_eq!(resolved(&messages, 0), ["t/x"; 3]);
    resume(world, V5, "device").expect_nothing(world);
}

#[test]
fn a_message_for_a_connected_session_is_safe_as_soon_as_it_is_acknowledged() {
    across_each_outage(|world, version, outage| {
        let device = subscribed(world, version);
        publish(world, "unread", AtLeastOnce);
        outage.strike(world, [device]);
        let mut device = resume(world, version, "device");
        assert_eq!(received(world, &mut device), ["unread"]);
    });
}

#[test]
fn a_will_is_queued_like_any_message() {
    across_each_outage(|world, version, outage| {
        let mut device = begin(world, version, "device");
        device.subscribe(world, "wills", AtLeastOnce);
        device.vanish(world);
        let dying = Connect { will: Some(will("gone")), ..Connect::new(version, "dying") };
        Mqtt::accepted(world, dying, false).vanish(world);
        outage.strike(world, []);
        let mut device = resume(world, version, "device");
        assert_eq!(received(world, &mut device), ["gone"]);
    });
}

#[test]
fn a_retained_message_in_flight_is_sent_again_as_it_was() {
    across_each_outage(|world, version, outage| {
        let kept = Publish { retain: true, ..message("t/x", "kept", ExactlyOnce) };
        Mqtt::on(world, 0, "p").hand_over(world, kept);
        let mut device = subscribed(world, version);
        let sent = device.message(world);
        outage.strike(world, [device]);
        let again = resume(world, version, "device").take_all(world);
        assert_eq!(again, [Publish { dup: true, retain: true, ..sent }]);
    });
}

#[test]
fn live_messages_never_pass_the_backlog_however_often_the_client_leaves() {
    for outage in OUTAGES {
        println!("{outage:?}");
        let world = &mut three_cores();
        subscribed(world, V5).vanish(world);
        let (mut sent, mut seen) = (0, Vec::new());
        for _ in 0..5 {
            let mut publisher = Mqtt::on(world, 0, "p");
            let mut device = resume_with(world, "device", Property::ReceiveMaximum(7));
            for _ in 0..20 {
                for number in sent..sent + 10 {
                    publisher.publish(
                        world,
                        "t/x",
                        format!("{number:500}").as_bytes(),
                        AtLeastOnce,
                    );
                }
                sent += 10;
                let message = device.message(world);
                device.acknowledge(world, &message);
                seen.push(message);
            }
            (0..200).for_each(|_| assert_eq!(publisher.outcome(world), ReasonCode::Success));
            outage.strike(world, [device]);
        }
        seen.extend(resume(world, V5, "device").take_all(world));

        // What was not acknowledged in time comes again, but no number is ever skipped.
        let mut next = 0;
        for number in payloads(&seen).iter().map(|text| text.trim().parse::<u32>().unwrap()) {
            assert!(number <= next, "{number} came before {next}");
            next = next.max(number + 1);
        }
        assert_eq!(next, sent);
    }
}

#[test]
fn a_dead_device_loses_its_oldest_messages_and_holds_no_publisher_up() {
    let world = &mut three_cores();
    world.network.window = 4 << 20;
    subscribed(world, V5).vanish(world);
    let mut publisher = Mqtt::on(world, 0, "p");
    let start = world.now().instant;
    for number in 0..80 {
        publisher.publish(world, "t/x", &vec![number; 1 << 20], AtLeastOnce);
        assert_eq!(publisher.outcome(world), ReasonCode::Success);
    }
    assert!(world.now().instant - start < seconds(5));

    let messages = resume(world, V5, "device").take_all(world);
    let count = messages.len() as u8;
    assert!((32..=64).contains(&count), "{count} MiB were kept under a quota of 64");
    assert!(messages.iter().map(|message| message.payload[0]).eq(80 - count..80));
}
