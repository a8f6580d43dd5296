//! Shared subscriptions.

use super::*;

const GROUP: &str = "$share/g/t";

fn member(world: &mut World, version: Version, core: u8, qos: Qos) -> Mqtt {
    let mut member = Mqtt::speaking(world, version, core, "member");
    member.subscribe(world, GROUP, qos);
    member
}

fn durable_member(world: &mut World, version: Version, expiry: u32) -> Mqtt {
    let mut member = Mqtt::accepted(world, lasting(version, "durable", expiry), false);
    member.subscribe(world, GROUP, ExactlyOnce);
    member
}

/// Returns the payloads, which sort in the order sent.
fn publish(world: &mut World, count: usize, qos: Qos) -> Vec<String> {
    let mut publisher = Mqtt::on(world, 0, "p");
    let sent: Vec<_> = (0..count).map(|number| format!("{number:03}")).collect();
    sent.iter().for_each(|payload| publisher.hand_over(world, message("t", payload, qos)));
    sent
}

#[test]
fn each_group_gets_each_message_once_and_spreads_them_over_cores() {
    for qos in LEVELS {
        in_each_version(|world, version| {
            let mut members = [0, 1, 2].map(|core| member(world, version, core, qos));
            let mut others = ["$share/h/t", "$share/g/+", "t"].map(|filter| {
                let mut other = Mqtt::speaking(world, version, 1, filter);
                other.subscribe(world, filter, qos);
                other
            });
            let sent = publish(world, 30, qos);
            let shares = members.each_mut().map(|member| received(world, member));
            assert_eq!(shares.each_ref().map(Vec::len), [10; 3]);
            let mut all = shares.concat();
            all.sort();
            assert_eq!(all, sent);
            others.iter_mut().for_each(|other| assert_eq!(received(world, other), sent));
        });
    }
}

#[test]
fn each_member_gets_its_own_qos_and_identifier_and_no_retained_message() {
    let world = &mut three_cores();
    let kept = Publish { retain: true, ..message("t", "retained", AtLeastOnce) };
    Mqtt::on(world, 0, "p").hand_over(world, kept);
    let mut members = LEVELS.map(|qos| {
        let mut member = Mqtt::on(world, qos as u8, "member");
        let identifier = properties(&[Property::SubscriptionIdentifier(qos as u32 + 1)]);
        member.send_subscribe(world, GROUP, options(qos), identifier);
        assert_eq!(member.suback(world), ReasonCode::granted(qos));
        member.expect_nothing(world);
        member
    });
    for sent in LEVELS {
        publish(world, 3, sent);
        for (member, granted) in members.iter_mut().zip(LEVELS) {
            let [delivered] = member.take_all(world)[..] else { panic!("not one each") };
            assert_eq!((delivered.topic, delivered.qos), ("t", sent.min(granted)));
            assert!(delivered.properties.subscription_identifiers().eq([granted as u32 + 1]));
        }
    }
}

#[test]
fn a_member_that_is_offline_or_has_unsubscribed_gets_no_share() {
    in_each_version(|world, version| {
        durable_member(world, version, 600).vanish(world);
        let mut former = member(world, version, 2, ExactlyOnce);
        let mut online = member(world, version, 1, ExactlyOnce);
        former.unsubscribe(world, &[GROUP]);
        for qos in LEVELS {
            let sent = publish(world, 6, qos);
            assert_eq!(received(world, &mut online), sent);
        }
        former.expect_nothing(world);
        Mqtt::accepted(world, lasting(version, "durable", 600), true).expect_nothing(world);
    });
}

#[test]
fn what_a_dead_member_had_not_acknowledged_goes_to_another_at_qos_1_and_never_at_qos_2() {
    for (qos, passed_on) in [(AtLeastOnce, 1), (ExactlyOnce, 0)] {
        in_each_version(|world, version| {
            let mut dying = member(world, version, 1, ExactlyOnce);
            publish(world, 1, qos);
            dying.message(world);
            let mut heir = member(world, version, 2, ExactlyOnce);
            dying.vanish(world);
            world.run_for(seconds(5));
            assert_eq!(heir.take_all(world).len(), passed_on);
        });
    }
}

#[test]
fn a_qos_2_message_in_flight_waits_for_its_member_to_return() {
    across_each_outage(|world, version, outage| {
        let mut chosen = durable_member(world, version, 600);
        publish(world, 1, ExactlyOnce);
        let sent = chosen.message(world);
        outage.strike(world, [chosen]);
        let mut other = member(world, version, 0, ExactlyOnce);
        world.run_for(seconds(100));
        let mut chosen = Mqtt::accepted(world, lasting(version, "durable", 600), true);
        assert_eq!(chosen.take_all(world), [Publish { dup: true, ..sent }]);
        other.expect_nothing(world);
    });
}

#[test]
fn when_a_members_session_expires_only_its_qos_1_messages_go_to_another() {
    for outage in OUTAGES {
        println!("{outage:?}");
        let world = &mut three_cores();
        let mut chosen = durable_member(world, V5, 10);
        for qos in [ExactlyOnce, AtLeastOnce] {
            publish(world, 1, qos);
            chosen.message(world);
        }
        outage.strike(world, [chosen]);
        let mut heir = member(world, V5, 0, ExactlyOnce);
        world.run_for(seconds(100));
        let levels: Vec<_> = heir.take_all(world).iter().map(|message| message.qos).collect();
        assert_eq!(levels, [AtLeastOnce]);
    }
}

#[test]
fn a_message_that_a_member_refuses_goes_to_no_other() {
    for (qos, answer) in
        [(AtLeastOnce, Packet::PubAck as fn(_) -> _), (ExactlyOnce, Packet::PubRec)]
    {
        let world = &mut three_cores();
        let mut chosen = member(world, V5, 1, qos);
        publish(world, 1, qos);
        let id = chosen.message(world).packet_id.unwrap();
        let mut other = member(world, V5, 2, qos);
        chosen.send(world, answer(Ack::new(id, ReasonCode::UnspecifiedError)));
        chosen.expect_nothing(world);
        chosen.vanish(world);
        world.run_for(seconds(100));
        other.expect_nothing(world);
    }
}

#[test]
fn a_group_whose_durable_members_are_all_offline_keeps_its_messages() {
    across_each_outage(|world, version, outage| {
        let durable = durable_member(world, version, 600);
        outage.strike(world, [durable]);
        let sent = publish(world, 5, AtLeastOnce);
        outage.strike(world, []);
        let mut durable = Mqtt::accepted(world, lasting(version, "durable", 600), true);
        assert_eq!(received(world, &mut durable), sent);
    });
}

#[test]
fn a_group_ends_with_its_last_member() {
    let world = &mut three_cores();
    durable_member(world, V5, 10).vanish(world);
    publish(world, 1, AtLeastOnce);
    world.run_for(seconds(20));
    member(world, V5, 1, AtLeastOnce).expect_nothing(world);
}

#[test]
fn a_member_that_stops_acknowledging_does_not_hold_up_the_group() {
    let world = &mut three_cores();
    let properties = properties(&[Property::ReceiveMaximum(1)]);
    let mut stuck =
        Mqtt::accepted(world, Connect { properties, ..Connect::new(V5, "stuck") }, false);
    stuck.subscribe(world, GROUP, AtLeastOnce);
    let mut working = member(world, V5, 1, AtLeastOnce);
    let sent = publish(world, 50, AtLeastOnce);
    let mut all = received(world, &mut working);
    assert_eq!(all.len(), 49);
    stuck.vanish(world);
    all.extend(received(world, &mut working));
    all.sort();
    assert_eq!(all, sent);
}
