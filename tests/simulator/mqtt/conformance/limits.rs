//! The limits that an MQTT 5 client sets in CONNECT, and topic aliases.

use std::collections::BTreeMap;

use super::*;

fn limited(world: &mut World, limits: &[Property<'_>]) -> Mqtt {
    let connect =
        Connect { properties: properties(limits), ..Connect::new(V5, id_on(world, 1, "limited")) };
    Mqtt::accepted(world, connect, false)
}

fn aliased<'a>(topic: &'a str, alias: u16) -> Publish<'a> {
    Publish {
        properties: properties(&[Property::TopicAlias(alias)]),
        ..message(topic, "", AtLeastOnce)
    }
}

#[test]
fn only_the_end_of_an_exchange_makes_room_under_receive_maximum() {
    let world = &mut three_cores();
    let mut subscriber = limited(world, &[Property::ReceiveMaximum(2)]);
    subscriber.subscribe(world, "t", ExactlyOnce);
    let mut publisher = Mqtt::on(world, 2, "p");
    for qos in
        [AtLeastOnce, ExactlyOnce, ExactlyOnce, AtLeastOnce, AtLeastOnce, AtLeastOnce, AtLeastOnce]
    {
        publisher.hand_over(world, message("t", "x", qos));
    }
    let mut ids = vec![subscriber.message(world).packet_id.unwrap()];
    ids.push(subscriber.message(world).packet_id.unwrap());
    subscriber.send(world, Packet::PubRec(success(ids[1])));
    assert_eq!(subscriber.next(world), Packet::PubRel(success(ids[1])));
    subscriber.expect_nothing(world);

    let refusal = |id| Ack::new(id, ReasonCode::UnspecifiedError);
    for step in 0..4 {
        let end = match step {
            0 => Packet::PubAck(success(ids[0])),
            1 => Packet::PubComp(success(ids[1])),
            2 => Packet::PubRec(refusal(ids[2])),
            _ => Packet::PubAck(refusal(ids[3])),
        };
        // Said twice, it still makes room for one.
        subscriber.send(world, end);
        subscriber.send(world, end);
        ids.push(subscriber.message(world).packet_id.unwrap());
        subscriber.expect_nothing(world);
    }
}

#[test]
fn a_client_at_its_receive_maximum_is_still_answered() {
    let world = &mut three_cores();
    let mut client = limited(world, &[Property::ReceiveMaximum(1)]);
    client.subscribe(world, "t", AtLeastOnce);
    let mut publisher = Mqtt::on(world, 2, "p");
    (0..3).for_each(|_| publisher.hand_over(world, message("t", "x", AtLeastOnce)));
    client.message(world);

    client.send(world, Packet::PingReq);
    assert_eq!(client.next(world), Packet::PingResp);
    client.subscribe(world, "other", AtMostOnce);
    assert_eq!(client.unsubscribe(world, &["other"]), [ReasonCode::Success]);
    client.hand_over(world, message("other", "x", AtLeastOnce));
    client.hand_over(world, message("other", "x", ExactlyOnce));
}

#[test]
fn a_message_over_maximum_packet_size_is_left_out_for_that_client_alone() {
    for qos in LEVELS {
        let world = &mut three_cores();
        let limits = [Property::MaximumPacketSize(100), Property::ReceiveMaximum(1)];
        let (mut subscriber, mut other) = (limited(world, &limits), watcher(world, "t"));
        let identifier = properties(&[Property::SubscriptionIdentifier(1)]);
        subscriber.send_subscribe(world, "t", options(qos), identifier);
        subscriber.suback(world);
        // The header, the topic, the identifier with its length, and any packet id.
        let room = 100 - 2 - 3 - 3 - if qos == AtMostOnce { 0 } else { 2 };
        let sent = [room + 1, room, room + 1, 1].map(|len| "x".repeat(len));
        let mut publisher = Mqtt::on(world, 2, "p");
        sent.iter().for_each(|payload| publisher.hand_over(world, message("t", payload, qos)));
        assert_eq!(received(world, &mut subscriber), [&sent[1], &sent[3]]);
        assert_eq!(received(world, &mut other), sent);
    }
}

/// Draws each kind of answer with a failure in it, the last a DISCONNECT, and gives their bytes.
fn failures(world: &mut World, limit: Property<'_>) -> Vec<&'static [u8]> {
    let mut client = limited(world, &[limit]);
    client.publish(world, "$stream/none", b"", AtLeastOnce);
    client.publish(world, "$stream/none", b"", ExactlyOnce);
    client.send(world, Packet::PubRec(success(id(9))));
    client.send(world, Packet::PubRel(success(id(9))));
    client.send_subscribe(world, &"/".repeat(200), options(AtMostOnce), Properties::EMPTY);
    let (packet_id, properties) = (id(9), Properties::EMPTY);
    let filters = ["none"][..].into();
    client.send(world, Packet::Unsubscribe(Unsubscribe { packet_id, properties, filters }));
    world.run_for(MOMENT);
    client.send(world, Packet::PingResp);
    world.run_for(MOMENT);
    let mut answers: Vec<_> = std::iter::from_fn(|| client.poll_bytes(world)).collect();
    answers.sort();
    let kinds: Vec<_> = answers.iter().map(|answer| answer[0]).collect();
    assert_eq!(kinds, [0x40, 0x50, 0x62, 0x70, 0x90, 0xb0, 0xe0]);
    answers
}

#[test]
fn an_explanation_never_takes_a_packet_over_maximum_packet_size() {
    let world = &mut three_cores();
    for limit in 20..150 {
        for answer in failures(world, Property::MaximumPacketSize(limit)) {
            assert!(answer.len() <= limit as usize, "{answer:02x?} is over {limit}");
        }
        let refused = [Property::MaximumPacketSize(limit), Property::AuthenticationMethod("x")];
        let mut client = Mqtt::open(world, V5);
        let connect = Connect { properties: properties(&refused), ..Connect::new(V5, "c") };
        client.send(world, Packet::Connect(connect));
        world.run_for(MOMENT);
        assert!(client.poll_bytes(world).unwrap().len() <= limit as usize);
    }
}

#[test]
fn a_client_that_wants_no_problem_information_gets_bare_acknowledgements() {
    let answers = failures(&mut three_cores(), Property::RequestProblemInformation(false));
    for answer in answers {
        let properties = match Packet::parse(answer, V5).unwrap().unwrap().0 {
            Packet::PubAck(ack) | Packet::PubRec(ack) => ack.properties,
            Packet::PubRel(ack) | Packet::PubComp(ack) => ack.properties,
            Packet::SubAck(ack) => ack.properties,
            Packet::UnsubAck(ack) => ack.properties,
            _ => continue,
        };
        assert_eq!(properties, Properties::EMPTY);
    }
}

#[test]
fn every_alias_up_to_the_announced_maximum_is_accepted_and_ends_with_the_connection() {
    let world = &mut three_cores();
    let mut watcher = watcher(world, "#");
    let (mut publisher, answer) = Mqtt::connect_with(world, lasting(V5, "p", 60));
    let aliases = 1..=answer.properties.topic_alias_maximum().unwrap();
    let topics: Vec<_> = aliases.clone().map(|alias| format!("t/{alias}")).collect();
    for (alias, topic) in aliases.clone().zip(&topics) {
        publisher.hand_over(world, aliased(topic, alias));
    }
    aliases.for_each(|alias| publisher.hand_over(world, aliased("", alias)));
    let delivered = watcher.take_all(world).into_iter().map(|message| message.topic);
    assert!(delivered.eq(topics.iter().chain(&topics)));

    publisher.vanish(world);
    let (mut publisher, _) = Mqtt::connect_with(world, lasting(V5, "p", 60));
    publisher.send(world, Packet::Publish(Publish { packet_id: Some(id(1)), ..aliased("", 1) }));
    publisher.expect_close(world, Some(ReasonCode::ProtocolError));
}

/// The topics of `messages`, as a client that allows `maximum` aliases reads them on a new
/// connection.
#[track_caller]
pub fn resolved(messages: &[Publish<'static>], maximum: u16) -> Vec<&'static str> {
    let mut aliases = BTreeMap::new();
    let resolve = |message: &Publish<'static>| {
        let Some(alias) = message.properties.topic_alias() else { return message.topic };
        assert!((1..=maximum).contains(&alias), "alias {alias} with a maximum of {maximum}");
        if !message.topic.is_empty() {
            aliases.insert(alias, message.topic);
        }
        aliases[&alias]
    };
    messages.iter().map(resolve).collect()
}

/// Some messages are too large, some expire, and those at QoS 0 pass those that wait: an alias
/// must be set by a packet that is sent, and before the packets that use it.
#[test]
fn the_brokers_aliases_stay_within_the_clients_maximum_and_name_the_right_topics() {
    for maximum in [None, Some(0), Some(1), Some(3), Some(u16::MAX)] {
        let world = &mut three_cores();
        let mut limits = vec![Property::ReceiveMaximum(2), Property::MaximumPacketSize(100)];
        limits.extend(maximum.map(Property::TopicAliasMaximum));
        let (mut subscriber, mut publisher) = (limited(world, &limits), Mqtt::on(world, 2, "p"));
        subscriber.subscribe(world, "#", ExactlyOnce);
        let (mut random, mut owed) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..200 {
            let topic = format!("a/long/topic/{}", random.u8(..6));
            let (copies, expiry) = random.choice([(1, 999), (1, 999), (9, 999), (1, 1)]).unwrap();
            let (payload, qos) = (topic.repeat(copies), random.choice(LEVELS).unwrap());
            let properties = properties(&[Property::MessageExpiryInterval(expiry)]);
            publisher.hand_over(world, Publish { properties, ..message(&topic, &payload, qos) });
            owed += usize::from((copies, expiry) == (1, 999));
        }
        world.run_for(seconds(3));
        let messages = subscriber.take_all(world);
        assert!(messages.len() >= owed);
        assert_eq!(resolved(&messages, maximum.unwrap_or(0)), payloads(&messages));
    }
}

#[test]
fn an_answer_that_cannot_fit_in_maximum_packet_size_closes_the_connection_instead() {
    let (world, failure) = (&mut three_cores(), ReasonCode::ImplementationSpecificError);
    // A refusal takes 5 bytes, and this CONNACK 13.
    for (limit, told) in
        [(4, None), (5, Some(failure)), (12, Some(failure)), (13, Some(ReasonCode::Success))]
    {
        let mut client = Mqtt::open(world, V5);
        let properties = properties(&[Property::MaximumPacketSize(limit)]);
        client.send(world, Packet::Connect(Connect { properties, ..Connect::new(V5, "c") }));
        world.run_for(MOMENT);
        let answer = client.poll_bytes(world);
        assert!(answer.is_none_or(|answer| answer.len() <= limit as usize));
        assert_eq!(answer.map(|answer| answer[3]), told.map(|reason| reason as u8));
        assert_eq!(client.is_open(world), told == Some(ReasonCode::Success));
    }

    let (packet_id, properties) = (id(1), Properties::EMPTY);
    let filters = [Subscription { filter: "t", options: options(AtMostOnce) }; 200];
    for request in [
        Packet::Subscribe(Subscribe { packet_id, properties, filters: filters[..].into() }),
        Packet::Unsubscribe(Unsubscribe { packet_id, properties, filters: ["t"; 200][..].into() }),
    ] {
        let mut client = limited(world, &[Property::MaximumPacketSize(206)]);
        client.send(world, request);
        world.run_for(MOMENT);
        assert_eq!(client.poll_bytes(world).unwrap().len(), 206);
        let mut client = limited(world, &[Property::MaximumPacketSize(205)]);
        client.send(world, request);
        client.expect_close(world, Some(failure));
    }
}
