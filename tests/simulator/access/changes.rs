//! A change to users or rules holds for the connections that there are, and after a power cut.

use std::sync::Arc;

use tercet::unstable::auth::{AccessError, Anonymous, Declared, User};
use tercet::unstable::codec::mqtt::{Connect, Version, Will};
use tercet::unstable::engine::access::AccessRequest;

use super::*;
use crate::script::mqtt::lasting;

const EVERYTHING: [&str; 4] = [
    "allow publish,subscribe topic #",
    "allow publish,subscribe stream *",
    "allow publish,subscribe queue *",
    "allow subscribe group *",
];

#[test]
fn a_rule_on_topics_applies_to_the_next_message() {
    let world = &mut broker(&[]);
    stream(world, "s", "t");
    let mut reader = subscriber(world, "ann", "t");
    let mut publisher = Mqtt::of(world, "bob");
    let mut sender_holder = Amqp::of(world, "bob");
    let link = sender_holder.attach(world, sender("/topics/t")).unwrap();
    let wire = world.kafka_as("bob").wire;
    let mut send_three = |world: &mut World| {
        publisher.publish(world, "t", b"x", Qos::AtLeastOnce);
        let by_mqtt = mqtt_allows(publisher.outcome(world));
        let by_amqp = sender_holder.send(world, link, &data(b"x")) == DeliveryState::ACCEPTED;
        let by_kafka = KafkaLine { world, wire }.produce(("s", 0), record(None, None)).is_ok();
        ([by_mqtt, by_amqp, by_kafka], reader.take_all(world).len())
    };
    assert_eq!(send_three(world), ([true; 3], 3));
    world.add_rules(&["allow publish topic t bob", "allow publish stream s bob"]);
    assert_eq!(send_three(world), ([true; 3], 0));
    world.add_rules(&["allow subscribe topic t ann", "deny publish topic t"]);
    assert_eq!(send_three(world), ([false; 3], 0));
    world.remove_rules(&["deny publish topic t"]);
    assert_eq!(send_three(world), ([true; 3], 3));
}

#[test]
fn a_consumer_that_loses_its_right_is_ended() {
    for (place, rule) in [
        ("$queue/q", "deny subscribe queue q ann"),
        ("$queue/q", "deny subscribe topic t/q ann"),
        ("$stream/s", "deny subscribe stream s ann"),
        ("$share/g/$stream/s", "deny subscribe group g ann"),
    ] {
        let world = &mut broker(&EVERYTHING);
        stream(world, "s", "none");
        queue(world, "q", &["t/#"]);
        let (mut ann, mut bob) = (subscriber(world, "ann", place), subscriber(world, "bob", place));
        let (mut link_holder, link) = amqp_receiver(world, "ann", place);
        world.add_rules(&[rule]);
        ann.expect_close(world, Some(ReasonCode::NotAuthorized));
        assert_eq!(link_holder.expect_detach(world, link), Condition::UnauthorizedAccess, "{rule}");
        link_holder.attach(world, receiver("/topics/free")).unwrap();
        send_as_root(world, &[place.trim_start_matches("$share/g/")]);
        world.run_for(std::time::Duration::from_secs(1));
        assert_eq!(bob.take_all(world).len(), 1, "{rule}");
    }
}

#[test]
fn a_stored_session_does_not_get_back_what_it_has_lost_the_right_to() {
    let world = &mut broker(&EVERYTHING);
    stream(world, "s", "t/#");
    queue(world, "q", &["t/#"]);
    let stored = logged_in(lasting(Version::V5, "device", 99), "ann");
    let mut client = Mqtt::accepted(world, stored, false);
    for filter in ["t/#", "$queue/q", "$stream/s", "$share/g/t/#"] {
        client.subscribe(world, filter, Qos::AtLeastOnce);
    }
    client.disconnect(world);
    send_as_root(world, &["t/secret", "t/open"]);
    world.add_rules(&["deny subscribe topic t/secret"]);
    assert_eq!(topics(&mut Mqtt::accepted(world, stored, true), world), ["t/open"]);
    assert_eq!(world.peek("q").len(), 2);
}

#[test]
fn a_member_of_a_shared_subscription_leaves_its_share_to_the_others() {
    let world = &mut broker(&EVERYTHING);
    let (mut ann, mut bob) =
        (subscriber(world, "ann", "$share/g/t"), subscriber(world, "bob", "$share/g/t"));
    world.add_rules(&["deny subscribe topic t ann"]);
    send_as_root(world, &["t"; 4]);
    ann.expect_close(world, Some(ReasonCode::NotAuthorized));
    assert_eq!(bob.take_all(world).len(), 4);
}

#[test]
fn a_new_password_or_a_removal_ends_the_users_connections_without_their_wills() {
    let other = User::new("ann").unwrap().with_password("other").unwrap();
    for (edit, keeps_session) in
        [(AccessEdit::PutUser(other), true), (AccessEdit::RemoveUser("ann".into()), false)]
    {
        let world = &mut broker(&[]);
        let mut witness = subscriber(world, "bob", "#");
        let will = Will {
            qos: Qos::AtMostOnce,
            retain: false,
            properties: Properties::EMPTY,
            topic: "w",
            payload: b"",
        };
        let connects = [Connect::new(Version::V5, "live"), lasting(Version::V5, "stored", 99)];
        let clients = connects.map(|it| {
            Mqtt::accepted(world, logged_in(Connect { will: Some(will), ..it }, "ann"), false)
        });
        Mqtt::accepted(world, logged_in(lasting(Version::V5, "asleep", 99), "ann"), false)
            .disconnect(world);
        let wires = [Amqp::of(world, "ann").wire, world.kafka_as("ann").wire];

        world.edit_access([AccessEdit::PutUser(user("ann").with_client("more").unwrap())]);
        world.run_for(MOMENT);
        assert!(wires.iter().all(|wire| world.network.read(*wire, &mut Vec::new())));
        world.edit_access([edit]);
        clients
            .into_iter()
            .for_each(|mut it| it.expect_close(world, Some(ReasonCode::NotAuthorized)));
        witness.expect_nothing(world);
        assert!(wires.iter().all(|wire| !world.network.read(*wire, &mut Vec::new())));
        let sessions: usize = world.status().iter().map(|core| core.sessions.0).sum();
        assert_eq!(sessions, if keeps_session { 2 } else { 0 });
    }
}

#[test]
fn the_first_user_shuts_out_anonymous_clients_and_takes_over_their_sessions() {
    let world = &mut World::started(world::settings(3));
    let device = lasting(Version::V5, "device", 99);
    let mut client = Mqtt::accepted(world, device, false);
    world.edit_access([AccessEdit::AddUser(user("ann"))]);
    client.expect_close(world, Some(ReasonCode::NotAuthorized));
    assert_eq!(Mqtt::connect_with(world, device).1.reason, ReasonCode::NotAuthorized);
    Mqtt::accepted(world, logged_in(device, "ann"), true);
}

#[test]
fn users_and_rules_survive_a_power_cut_and_another_number_of_cores() {
    let world = &mut broker(&[
        "allow publish topic t/# ann",
        "deny publish topic t/x",
        "deny publish topic t/y",
    ]);
    world.remove_rules(&["deny publish topic t/y"]);
    world.edit_access([AccessEdit::RemoveUser("bob".into())]);
    world.cut_power();
    world.settings.cores = 2;
    world.start().unwrap();
    assert!(may_send(world, AMQP, "ann", "t/y") && !may_send(world, MQTT, "ann", "t/x"));
    assert_eq!(
        world.kafka_line().log_in("bob", PASSWORD),
        Err(ResponseError::SaslAuthenticationFailed)
    );
}

#[test]
fn an_edit_is_whole_or_nothing_and_never_opens_the_broker_by_accident() {
    let world = &mut broker(&["allow publish topic t ann"]);
    let mut edit = |edits: Vec<_>| world.ask_access(AccessRequest::Edit(edits));
    let last = AccessEdit::RemoveRule(rules(&["allow publish topic t ann"]).remove(0));
    assert_eq!(edit(vec![last]), Err(AccessError::LastRule));
    let twice = vec![AccessEdit::RemoveUser("bob".into()), AccessEdit::AddUser(user("ann"))];
    assert_eq!(edit(twice), Err(AccessError::UserExists("ann".into())));
    let greedy = AccessEdit::AddUser(user("eve").with_client("bob").unwrap());
    assert!(matches!(edit(vec![greedy]), Err(AccessError::ClientTaken { .. })));
    assert!(!may_send(world, MQTT, "bob", "t"));
    world.edit_access([AccessEdit::ClearRules]);
    world.cut_power();
    world.start().unwrap();
    assert!(may_send(world, MQTT, "bob", "t"));
}

#[test]
fn what_is_declared_applies_beside_what_is_stored_until_it_is_replaced() {
    let world = &mut broker(&["allow publish topic t/#"]);
    let declared = Declared::new(&[user("eve")], &rules(&["deny publish topic t/x"])).unwrap();
    let declared = Arc::new(Declared { anonymous: Anonymous::Always, ..declared });
    world.ask_access(AccessRequest::Declare(declared)).unwrap();
    assert!(may_send(world, MQTT, "eve", "t/y") && !may_send(world, MQTT, "ann", "t/x"));
    let removal = world.ask_access(AccessRequest::Edit(vec![AccessEdit::RemoveUser("eve".into())]));
    assert!(matches!(removal, Err(AccessError::Declared(_))));

    let clients = [Mqtt::of(world, "eve"), Mqtt::on(world, 1, "anonymous")];
    world.ask_access(AccessRequest::Declare(Arc::default())).unwrap();
    clients.into_iter().for_each(|mut it| it.expect_close(world, Some(ReasonCode::NotAuthorized)));
    assert!(may_send(world, MQTT, "ann", "t/x"));
}
