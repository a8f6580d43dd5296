//! Ways by which a client might get round a rule.

use tercet::unstable::codec::kafka::messages::IncrementalAlterConfigsRequest;
use tercet::unstable::codec::kafka::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use tercet::unstable::codec::mqtt::{Connect, Property, Publish, Version, Will};

use super::*;
use crate::script::amqp::{receiver_of, sender_to, source};
use crate::script::mqtt::{lasting, properties};
use crate::support::kafka::{Answer, checked, text};

const DENIED: ResponseError = ResponseError::TopicAuthorizationFailed;
const OWN_TOPICS: &str = "allow publish,subscribe topic u/{user}/#";

fn with_will<'a>(connect: Connect<'a>, topic: &'a str, delay: u32) -> Connect<'a> {
    let properties = properties(&[Property::WillDelayInterval(delay)]);
    let will = Will { qos: Qos::AtLeastOnce, retain: true, properties, topic, payload: b"gone" };
    logged_in(Connect { will: Some(will), ..connect }, "ann")
}

#[test]
fn a_will() {
    let world = &mut broker(&[OWN_TOPICS]);
    queue(world, "q", &[]);
    let mut witness = subscriber(world, "root", "#");
    for topic in ["u/bob/x", "$queue/q"] {
        let (_, answer) =
            Mqtt::connect_with(world, with_will(Connect::new(Version::V5, "c"), topic, 0));
        assert_eq!(answer.reason, ReasonCode::NotAuthorized);
    }
    Mqtt::accepted(world, with_will(Connect::new(Version::V5, "c"), "u/ann/a", 0), false)
        .vanish(world);
    assert_eq!(topics(&mut witness, world), ["u/ann/a"]);

    // One that was allowed when it was left, on a connection and in a stored session.
    let live =
        Mqtt::accepted(world, with_will(Connect::new(Version::V5, "c"), "u/ann/b", 0), false);
    Mqtt::accepted(world, with_will(lasting(Version::V5, "d", 99), "u/ann/b", 5), false)
        .vanish(world);
    Mqtt::accepted(world, with_will(lasting(Version::V5, "e", 99), "u/ann/c", 5), false)
        .vanish(world);
    world.add_rules(&["deny publish topic u/ann/b"]);
    live.vanish(world);
    world.stop();
    world.start().unwrap();
    world.run_for(std::time::Duration::from_secs(6));
    let mut retained = topics(&mut subscriber(world, "root", "#"), world);
    retained.sort_unstable();
    assert_eq!(retained, ["u/ann/a", "u/ann/c"]);
}

#[test]
fn a_retained_message() {
    let world = &mut broker(&[OWN_TOPICS]);
    let retained = |topic| Publish {
        topic,
        payload: b"x",
        retain: true,
        qos: Qos::AtLeastOnce,
        ..Default::default()
    };
    let mut root = Mqtt::of(world, "root");
    ["u/ann/r", "u/bob/r"].into_iter().for_each(|topic| root.hand_over(world, retained(topic)));
    let mut ann = Mqtt::of(world, "ann");
    ann.hand_over(world, Publish { payload: b"", qos: Qos::AtMostOnce, ..retained("u/bob/r") });
    assert_eq!(topics(&mut subscriber(world, "bob", "#"), world), ["u/bob/r"]);
    let mut stored = Mqtt::accepted(world, logged_in(lasting(Version::V5, "s", 99), "ann"), false);
    stored.subscribe(world, "u/+/r", Qos::AtLeastOnce);
    assert_eq!(topics(&mut stored, world), ["u/ann/r"]);
}

#[test]
fn a_records_header_or_key() {
    let world = &mut broker(&[OWN_TOPICS, "allow publish stream in-*"]);
    stream(world, "in-headed", "u/#,$queue/+,$stream/+");
    stream(world, "in-keyed", "u/{key}/cmd");
    stream(world, "secret", "none");
    queue(world, "q", &[]);
    let mut witness = subscriber(world, "root", "u/#");
    let line = &mut world.kafka_as("ann");
    for topic in ["u/bob/x", "$queue/q", "$stream/secret"] {
        assert_eq!(
            line.produce(("in-headed", 0), record(None, Some(topic))),
            Err(DENIED),
            "{topic}"
        );
    }
    assert_eq!(line.produce(("in-keyed", 0), record(Some("bob"), None)), Err(DENIED));
    assert_eq!(line.produce(("in-keyed", 0), record(Some("ann"), Some("u/bob/cmd"))), Ok(0));
    assert_eq!(topics(&mut witness, world), ["u/ann/cmd"]);
}

#[test]
fn a_key_that_is_the_first_level() {
    let world = &mut broker(&["allow publish topic #", "allow publish stream in"]);
    stream(world, "in", "{key}/q");
    queue(world, "q", &[]);
    let mut witness = subscriber(world, "root", "#");
    let mut produce = |key| world.kafka_as("ann").produce(("in", 0), record(Some(key), None));
    assert_eq!(produce("$x"), Err(DENIED));
    assert_eq!(produce("$queue"), Err(ResponseError::InvalidRecord));
    assert_eq!(produce("x"), Ok(0));
    assert_eq!(topics(&mut witness, world), ["x/q"]);
}

#[test]
fn a_header_that_another_protocol_gives_a_stream() {
    let world = &mut broker(&[OWN_TOPICS, "allow publish stream s"]);
    stream(world, "s", "s,u/#");
    let mut reader = subscriber(world, "root", "$stream/s/#");
    let properties = properties(&[Property::UserProperty("mq.topic", "u/bob/x")]);
    let publish =
        Publish { topic: "$stream/s", qos: Qos::AtLeastOnce, properties, ..Default::default() };
    Mqtt::of(world, "ann").hand_over(world, publish);
    assert_eq!(topics(&mut reader, world), ["$stream/s/s"]);
}

#[test]
fn a_link_with_no_address() {
    let world = &mut broker(&[OWN_TOPICS]);
    let mut client = Amqp::of(world, "ann");
    let link = client.attach(world, sender_to(amqp::Target::default())).unwrap();
    let mut send = |to| {
        let mut message = Vec::new();
        amqp::Encode::encode(
            &amqp::Properties { to: Some(to), ..Default::default() },
            &mut message,
        );
        client.send(world, link, &[message, data(b"x")].concat())
    };
    assert_eq!(send("/topics/u/ann/x"), DeliveryState::ACCEPTED);
    let DeliveryState::Rejected(refusal) = send("/topics/u/bob/x") else { panic!("it was taken") };
    assert_eq!(refusal.error.unwrap().condition, Condition::UnauthorizedAccess);
}

#[test]
fn a_wider_wildcard() {
    let world = &mut broker(&[OWN_TOPICS, "deny subscribe topic u/+/secret"]);
    let mut live = subscriber(world, "ann", "#");
    let (mut link_holder, link) = amqp_receiver(world, "ann", "u/+/+");
    let stored = logged_in(lasting(Version::V5, "s", 99), "ann");
    let mut asleep = Mqtt::accepted(world, stored, false);
    asleep.subscribe(world, "u/#", Qos::AtLeastOnce);
    asleep.disconnect(world);
    send_as_root(world, &["u/bob/x", "u/ann/secret", "u/ann/x"]);

    assert_eq!(topics(&mut live, world), ["u/ann/x"]);
    assert_eq!(link_holder.drain(world, link, 10).len(), 1);
    assert_eq!(world.status().iter().map(|core| core.queued).sum::<usize>(), 1);
    assert_eq!(topics(&mut Mqtt::accepted(world, stored, true), world), ["u/ann/x"]);
    assert!(!may_read(world, MQTT, "ann", "$SYS/#"));

    // These take messages from other consumers, or keep them where no rule looks again.
    assert!(!may_read(world, MQTT, "ann", "$share/g/u/ann/#"));
    let durable =
        amqp::Source { durable: amqp::Durability::UnsettledState, ..source("/topics/u/#") };
    assert_eq!(
        Amqp::of(world, "ann").attach(world, receiver_of(durable)),
        Err(Condition::UnauthorizedAccess)
    );
}

fn set_filters(line: &mut impl Kafka, stream: &str, filters: Option<&str>) -> Answer<()> {
    let edit =
        AlterableConfig::default().with_name(text("mq.filters")).with_value(filters.map(text));
    let resource = AlterConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(text(stream))
        .with_configs(vec![edit.with_config_operation(filters.is_none().into())]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    checked(line.call(1, &request)?.responses[0].error_code)
}

#[test]
fn a_new_stream_with_a_filter() {
    let world = &mut broker(&[OWN_TOPICS, "allow publish,subscribe,administer stream * ann"]);
    let mut witness = subscriber(world, "root", "#");
    let line = &mut world.kafka_as("ann");
    for filters in ["#", "u/bob/x", "u/ann/x,u/{key}/x", "$queue/q"] {
        assert_eq!(line.create("u.ann.s", 1, &[("mq.filters", filters)]), Err(DENIED), "{filters}");
    }
    // Its name would be the topic of what is produced to it.
    assert_eq!(line.create("u.bob.x", 1, &[("mq.filters", "u/ann/#")]), Err(DENIED));
    line.create("u.ann.s", 1, &[("mq.filters", "u/ann/#")]).unwrap();
    assert_eq!(set_filters(line, "u.ann.s", Some("u/#")), Err(DENIED));

    line.create("u.bob.x", 1, &[]).unwrap();
    assert_eq!(set_filters(line, "u.bob.x", None), Err(DENIED));
    line.produce(("u.bob.x", 0), record(None, None)).unwrap();
    assert_eq!(topics(&mut witness, world), NONE);
    send_as_root(world, &["u/bob/x"]);
    assert_eq!(world.kafka_as("ann").bounds(("u.bob.x", 0)), Ok((0, 1)));
}

#[test]
fn taking_a_denied_filter_from_a_stream() {
    let world =
        &mut broker(&["allow subscribe,administer stream s", "deny subscribe topic secret/#"]);
    stream(world, "s", "secret/#");
    assert_eq!(set_filters(&mut world.kafka_as("ann"), "s", Some("none")), Err(DENIED));
}

#[test]
fn the_topics_of_a_denied_stream_or_queue() {
    let world = &mut broker(&[
        "allow publish,subscribe topic #",
        "allow publish,subscribe stream *",
        "deny publish,subscribe stream pay*",
        "deny publish,subscribe queue jobs",
    ]);
    let mut ann = subscriber(world, "ann", "#");
    // They are made after the client has its permit.
    stream(world, "payments", "t/pay/#");
    stream(world, "copy", "t/pay/eu");
    queue(world, "jobs", &["t/jobs"]);
    send_as_root(world, &["$stream/payments", "t/pay/eu", "t/jobs", "t/free"]);
    assert_eq!(topics(&mut ann, world), ["t/free"]);
    for protocol in [MQTT, AMQP] {
        assert!(
            !may_send(world, protocol, "ann", "t/pay/eu")
                && !may_send(world, protocol, "ann", "t/jobs")
        );
    }
    for protocol in ALL {
        assert!(
            !may_send(world, protocol, "ann", "$stream/copy")
                && !may_read(world, protocol, "ann", "$stream/copy")
        );
    }
    world.kafka_as("root").delete("payments").unwrap();
    send_as_root(world, &["t/pay/eu"]);
    assert_eq!(topics(&mut ann, world), ["t/pay/eu"]);
}

#[test]
fn a_queue_that_collects_a_denied_topic() {
    let world = &mut broker(&["allow subscribe queue *", "deny subscribe topic t/secret"]);
    queue(world, "wide", &["t/#"]);
    queue(world, "narrow", &["t/open"]);
    for protocol in [MQTT, AMQP] {
        assert!(
            !may_read(world, protocol, "ann", "$queue/wide")
                && may_read(world, protocol, "ann", "$queue/narrow")
        );
    }
}

#[test]
fn another_users_client_id() {
    let world = &mut broker(&["allow publish,subscribe topic d/{client}/#"]);
    let mut events = subscriber(world, "root", "$SYS/clients/mqtt/device");
    let device = lasting(Version::V5, "device", 99);
    let refuses_bob = |world: &mut World, connect| {
        let (_, answer) = Mqtt::connect_with(world, logged_in(connect, "bob"));
        assert_eq!(answer.reason, ReasonCode::NotAuthorized);
    };
    let mut ann = Mqtt::accepted(world, logged_in(device, "ann"), false);
    ann.subscribe(world, "d/device/#", Qos::AtLeastOnce);
    refuses_bob(world, device);
    ann.expect_nothing(world);
    assert_eq!(events.take_all(world).len(), 1, "only ann has been seen under that id");
    ann.disconnect(world);
    send_as_root(world, &["d/device/cmd"]);
    world.cut_power();
    world.start().unwrap();
    refuses_bob(world, device);
    refuses_bob(world, Connect::new(Version::V5, "device"));
    refuses_bob(world, Connect::new(Version::V5, "ann"));

    // Nothing keeps two AMQP clients from one id, so it proves nothing there unless it is the user's own.
    let mut attach = |user, id| {
        Amqp::of_container(world, user, id)
            .attach(world, sender(&format!("/topics/d/{id}/x")))
            .is_ok()
    };
    assert!(!attach("bob", "device") && attach("bob", "bob"));
    assert_eq!(
        topics(&mut Mqtt::accepted(world, logged_in(device, "ann"), true), world),
        ["d/device/cmd"]
    );
}

#[test]
fn a_client_id_that_was_taken_before_it_was_reserved() {
    let world = &mut broker(&[OWN_TOPICS]);
    let device = lasting(Version::V5, "device", 99);
    let mut squatter = Mqtt::accepted(world, logged_in(device, "bob"), false);
    squatter.subscribe(world, "u/bob/#", Qos::AtLeastOnce);
    world.edit_access([AccessEdit::PutUser(user("ann").with_client("device").unwrap())]);
    squatter.expect_close(world, Some(ReasonCode::NotAuthorized));
    send_as_root(world, &["u/bob/x"]);
    Mqtt::accepted(world, logged_in(device, "ann"), false).expect_nothing(world);
}

#[test]
fn another_users_subscription_or_temporary_queue() {
    let world = &mut broker(&[]);
    let durable = amqp::Source { durable: amqp::Durability::UnsettledState, ..source("/topics/t") };
    let named = |source| amqp::Attach { name: "sub", source, ..receiver("") };
    let mut ann = Amqp::of(world, "ann");
    let link = ann.attach(world, named(Some(durable))).unwrap();
    ann.detach(world, link, false);
    send_as_root(world, &["t"]);
    for source in
        [Some(durable), None, Some(amqp::Source { address: Some("/topics/u"), ..durable })]
    {
        assert_eq!(
            Amqp::of(world, "bob").attach(world, named(source)),
            Err(Condition::UnauthorizedAccess)
        );
    }
    let link = ann.attach(world, named(Some(durable))).unwrap();
    assert_eq!(ann.drain(world, link, 10).len(), 1);

    ann.attach(world, receiver_of(amqp::Source { dynamic: true, address: None, ..source("") }))
        .unwrap();
    let place = ann.answer.source.unwrap().address.unwrap().replace("/queues/", "$queue/");
    for protocol in [MQTT, AMQP] {
        assert!(may_send(world, protocol, "bob", &place));
        assert!(
            !may_read(world, protocol, "bob", &place) && may_read(world, protocol, "ann", &place)
        );
    }
}
