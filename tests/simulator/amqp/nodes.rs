//! What an address leads to, the nodes that links create, and what is refused.

use tercet::unstable::codec::mqtt::Qos;

use super::*;
use crate::script::mqtt::Mqtt;

const QUEUE: Symbols<'_> = Symbols::new(&["queue"]);
const TOPIC: Symbols<'_> = Symbols::new(&["topic"]);

fn target<'a>(address: &'a str, capabilities: Symbols<'a>) -> Attach<'a> {
    sender_to(Target { address: Some(address), capabilities, ..Target::default() })
}

/// A message for the anonymous relay, with a JMS client's word on the kind of its address.
fn relayed(to: &str, kind: Option<i8>, number: u32) -> Vec<u8> {
    let mut message = Vec::new();
    if let Some(kind) = kind {
        encode_map_section(Descriptor::MessageAnnotations, &mut message, |map| {
            map.entry(Symbol("x-opt-jms-dest"), kind);
        });
    }
    Properties { to: Some(to), ..Properties::default() }.encode(&mut message);
    [message, numbered(number)].concat()
}

#[test]
fn a_bare_name_is_a_queue_if_there_is_one_unless_a_capability_says_otherwise() {
    on_any_cores(|world| {
        let (mut client, topics) = attached(world, receiver("#"));
        for (number, attach) in (0..).zip([
            target("jobs", Symbols::EMPTY),
            target("jobs", TOPIC),
            target("new", Symbols::EMPTY),
            target("new", QUEUE),
            target("new", Symbols::EMPTY),
            target("/topics/new", QUEUE),
            target(JOBS, TOPIC),
        ]) {
            let link = client.attach(world, attach).unwrap();
            assert_eq!(client.send(world, link, &numbered(number)), ACCEPTED);
        }
        assert_eq!(numbers(&client.drain(world, topics, 10)), [1, 2, 5]);
        client
            .attach(world, receiver_of(Source { capabilities: QUEUE, ..source("empty") }))
            .unwrap();
        world.cut_power();
        world.start().unwrap();
        assert_eq!(numbers(&take_all(world, source("jobs"))), [0, 6]);
        assert_eq!(numbers(&take_all(world, source("/queues/new"))), [3, 4]);
        assert_eq!(numbers(&take_all(world, source("/queues/empty"))), NOTHING);
    });
}

#[test]
fn the_anonymous_relay_creates_a_jms_queue_and_keeps_the_order_behind_it() {
    on_any_cores(|world| {
        let (mut client, relay) = attached(world, sender_to(Target::default()));
        let ids = [("a", Some(0)), ("a", None), ("b", Some(0)), ("a", Some(1)), ("a", Some(0))];
        let ids = Vec::from_iter(
            (0..)
                .zip(ids)
                .map(|(n, (to, kind))| client.transfer(world, relay, &relayed(to, kind, n))),
        );
        loop {
            let told = client.disposition(world);
            assert_eq!(told.state, Some(ACCEPTED));
            if told.covers(ids[4]) {
                break;
            }
        }
        assert_eq!(numbers(&take_all(world, source("/queues/a"))), [0, 1, 4]);
        assert_eq!(numbers(&take_all(world, source("/queues/b"))), [2]);

        for (to, kind, condition) in [
            ("/queues/c", None, Condition::NotFound),
            ("c", Some(2), Condition::NotFound),
            ("c/d", Some(0), Condition::InvalidField),
        ] {
            assert_eq!(rejection(client.send(world, relay, &relayed(to, kind, 0))), condition);
        }
        let large = [relayed("c", Some(0), 7), data(&[0; 20_000])].concat();
        assert_eq!(client.send(world, relay, &large), ACCEPTED);
        assert_eq!(take_all(world, source("c"))[0].message.bytes, large);
    });
}

#[test]
fn a_dynamic_source_is_a_reply_queue_that_ends_with_its_link() {
    on_any_cores(|world| {
        let (mut client, replies) =
            attached(world, receiver_of(Source { dynamic: true, ..Source::default() }));
        let address = client.answer.source.filter(|it| it.dynamic).unwrap().address.unwrap();
        let mut responder = Mqtt::on(world, 0, "responder");
        responder.subscribe(world, "ask", Qos::AtMostOnce);
        let (mut request, ask) = (Vec::new(), client.attach(world, sender("ask")).unwrap());
        Properties { reply_to: Some(address), ..Properties::default() }.encode(&mut request);
        client.send(world, ask, &request);
        let reply_to = responder.message(world).properties.response_topic().unwrap();
        responder.publish(world, reply_to, b"7", Qos::AtMostOnce);
        client.grant(world, replies, 1);
        assert_eq!(number(&client.receive(world, replies)), 7);

        let (mut late, to) = attached(world, sender(address));
        assert_eq!(client.detach(world, replies, true), None);
        assert_eq!(rejection(late.send(world, to, &numbered(0))), Condition::NotFound);
        assert_eq!(refusal(world, target(address, QUEUE)), Condition::NotFound);
    });
}

#[test]
fn a_dynamic_target_makes_a_temporary_queue_or_topic_as_jms_does() {
    let dynamic = |capabilities| {
        let dynamic_node_properties = Map::build(Box::leak(Box::default()), |map| {
            map.value(Symbol("lifetime-policy")).described(Descriptor::DeleteOnClose).list(|_| {});
        });
        sender_to(Target {
            dynamic: true,
            dynamic_node_properties,
            capabilities,
            ..Target::default()
        })
    };
    let address = |client: &Amqp| match client.answer.target {
        Some(TargetKind::Node(target)) => target.address.unwrap(),
        other => panic!("{other:?}"),
    };
    on_any_cores(|world| {
        let (mut all, topics) = attached(world, receiver("#"));
        let (creator, _) = attached(world, dynamic(Symbols::new(&["temporary-topic"])));
        let (mut reader, link) = attached(world, receiver(address(&creator)));
        fill(world, address(&creator), 0..1);
        world.run_for(MOMENT);
        assert_eq!(numbers(&reader.drain(world, link, 5)), [0]);
        assert_eq!(numbers(&all.drain(world, topics, 5)), NOTHING);

        let ends: [fn(&mut World, &Amqp); 2] = [
            |world, creator| creator.write(world, End::default()),
            |world, creator| world.network.cut(creator.wire),
        ];
        for end in ends {
            let (creator, _) = attached(world, dynamic(Symbols::new(&["temporary-queue"])));
            fill(world, address(&creator), 1..3);
            let link = reader.attach(world, receiver(address(&creator))).unwrap();
            assert_eq!(numbers(&reader.drain(world, link, 1)), [1]);
            end(world, &creator);
            assert_eq!(reader.expect_detach(world, link), Condition::ResourceDeleted);
        }
    });
}

#[test]
fn a_jms_reply_address_that_is_a_bare_queue_name_is_a_queue_to_mqtt() {
    on_any_cores(|world| {
        let mut responder = Mqtt::on(world, 0, "responder");
        responder.subscribe(world, "ask", Qos::AtMostOnce);
        let (mut client, ask) = attached(world, sender("ask"));
        for (kind, topic) in [(0i8, "$queue/jobs"), (1, "jobs")] {
            let mut request = Vec::new();
            encode_map_section(Descriptor::MessageAnnotations, &mut request, |map| {
                map.entry(Symbol("x-opt-jms-reply-to"), kind);
            });
            Properties { reply_to: Some("jobs"), ..Properties::default() }.encode(&mut request);
            client.send(world, ask, &request);
            assert_eq!(responder.message(world).properties.response_topic(), Some(topic));
        }
    });
}

#[test]
fn what_would_not_be_honoured_refuses_its_link_and_the_session_lives() {
    let from = filter("mq:from", "first");
    let durable = Durability::UnsettledState;
    let lasting = Map::build(Box::leak(Box::default()), |map| {
        map.value(Symbol("lifetime-policy")).described(Descriptor::DeleteOnNoLinks).list(|_| {});
    });
    let unsupported = [
        Source { filter: filter("apache.org:xquery-filter:string", "a"), ..source(JOBS) },
        Source { filter: from, ..source(JOBS) },
        Source { filter: from, ..source("a") },
        Source { filter: no_local(), ..source(JOBS) },
        Source { filter: selector("n = 1"), ..source("/streams/s/groups/g") },
        Source { durable, ..source("/streams/s") },
        Source { capabilities: Symbols::new(&["shared"]), ..source("/streams/s") },
        Source { dynamic: true, dynamic_node_properties: lasting, ..Source::default() },
    ];
    let others = [
        (
            sender_to(Target { address: Some("a"), durable, ..Target::default() }),
            Condition::NotImplemented,
        ),
        (receiver_of(Source { filter: selector("n >"), ..source(JOBS) }), Condition::InvalidField),
        (
            receiver_of(Source { filter: filter("mq:from", "soon"), ..source("/streams/s") }),
            Condition::InvalidField,
        ),
        (
            receiver_of(Source { filter: filter("mq:from", 0u64), ..source("/streams/s") }),
            Condition::InvalidField,
        ),
        (
            receiver_of(Source {
                filter: filter("mq:from", 1u64),
                ..source("/streams/s/partitions/1")
            }),
            Condition::InvalidField,
        ),
        (receiver("/streams/s/groups/"), Condition::InvalidField),
        (target("a b", QUEUE), Condition::InvalidField),
        (receiver("/streams/s/partitions/2"), Condition::NotFound),
        (receiver("/streams/s/other"), Condition::NotFound),
        (receiver("/queues/missing"), Condition::NotFound),
        (sender("/queues/missing"), Condition::NotFound),
    ];
    on_any_cores(|world| {
        world.create_stream("s", 2, &[]).unwrap();
        let (mut client, to) = attached(world, sender(JOBS));
        let unsupported =
            unsupported.map(|source| (receiver_of(source), Condition::NotImplemented));
        for (attach, condition) in unsupported.into_iter().chain(others) {
            assert_eq!(client.attach(world, attach), Err(condition), "{attach:?}");
        }
        assert_eq!(client.send(world, to, &numbered(0)), ACCEPTED);
        client.expect_nothing(world);
    });
}

#[test]
fn the_selectors_of_a_connection_are_bounded_together() {
    let world = &mut World::started(world::settings(1));
    let longest = selector(&format!("{:16384}", "n = 1"));
    let attach = receiver_of(Source { filter: longest, ..source("a") });
    let mut client = Amqp::connect(world, "client");
    let links = [(); 64].map(|()| client.attach(world, attach).unwrap());
    assert_eq!(client.attach(world, attach), Err(Condition::ResourceLimitExceeded));
    client.detach(world, links[0], true);
    client.attach(world, attach).unwrap();
}
