//! Each kind of rule on each protocol. `open` is allowed, `shut` is allowed and denied, and no rule
//! names `other`. Only ann has rules.

use tercet::unstable::codec::kafka::messages::metadata_request::MetadataRequestTopic;
use tercet::unstable::codec::kafka::messages::{ListTransactionsRequest, MetadataRequest};

use super::*;
use crate::script::amqp::{sender_to, source};
use crate::support::groups::{Classic, Groups, Managed, outsider};
use crate::support::kafka::{checked, text};
use crate::support::transactor::Transactor;

const NAMES: [&str; 3] = ["open", "shut", "other"];
const CASES: [(&str, &str, bool); 4] = [
    ("ann", "open", true),
    ("ann", "shut", false),
    ("ann", "other", false),
    ("bob", "open", false),
];

fn broker_with(action: &str, resource: &str, prefix: &str) -> World {
    let rule = |effect, name| format!("{effect} {action} {resource} {prefix}{name} ann");
    let lines = [rule("allow", "open"), rule("allow", "shut"), rule("deny", "shut")];
    broker(&lines.each_ref().map(String::as_str))
}

fn add_gateway(world: &mut World) {
    stream(world, "gateway", "t/#,$queue/+");
    world.add_rules(&["allow publish stream gateway"]);
}

#[test]
fn publishing_to_a_topic() {
    let world = &mut broker_with("publish", "topic", "t/");
    add_gateway(world);
    let mut witness = subscriber(world, "root", "#");
    for protocol in ALL {
        for (user, name, expected) in CASES {
            let topic = format!("t/{name}");
            assert_eq!(
                may_send(world, protocol, user, &topic),
                expected,
                "{protocol:?} {user} {name}"
            );
            assert_eq!(topics(&mut witness, world), Vec::from_iter(expected.then_some(&topic[..])));
        }
    }
}

#[test]
fn publishing_to_a_stream() {
    let world = &mut broker_with("publish", "stream", "");
    NAMES.into_iter().for_each(|name| stream(world, name, name));
    for protocol in ALL {
        for (user, name, expected) in CASES {
            assert_eq!(
                may_send(world, protocol, user, &format!("$stream/{name}")),
                expected,
                "{protocol:?} {name}"
            );
        }
    }
    assert_eq!(NAMES.map(|name| world.kafka_as("root").bounds((name, 0)).unwrap().1), [3, 0, 0]);
}

#[test]
fn publishing_to_a_queue() {
    let world = &mut broker_with("publish", "queue", "");
    add_gateway(world);
    NAMES.into_iter().for_each(|name| queue(world, name, &[]));
    for protocol in ALL {
        for (user, name, expected) in CASES {
            assert_eq!(
                may_send(world, protocol, user, &format!("$queue/{name}")),
                expected,
                "{protocol:?} {name}"
            );
        }
    }
    world.run_for(MOMENT);
    assert_eq!(NAMES.map(|name| world.peek(name).len()), [3, 0, 0]);
}

#[test]
fn subscribing_to_a_topic() {
    let world = &mut broker_with("subscribe", "topic", "t/");
    for (user, name, expected) in CASES {
        for protocol in [MQTT, AMQP] {
            assert_eq!(
                may_read(world, protocol, user, &format!("t/{name}")),
                expected,
                "{protocol:?} {name}"
            );
        }
        assert_eq!(may_read(world, MQTT, user, &format!("$share/g/t/{name}")), expected, "{name}");
    }
    // Kafka reads topics only through a stream, which a rule must allow and no rule on its topics deny.
    world.add_rules(&["allow subscribe stream * ann"]);
    NAMES.into_iter().for_each(|name| stream(world, name, &format!("t/{name}")));
    for protocol in ALL {
        let found = NAMES.map(|name| may_read(world, protocol, "ann", &format!("$stream/{name}")));
        assert_eq!(found, [true, false, true], "{protocol:?}");
    }
}

#[test]
fn reading_a_stream() {
    let world = &mut broker_with("subscribe", "stream", "");
    NAMES.into_iter().for_each(|name| stream(world, name, name));
    for protocol in ALL {
        for (user, name, expected) in CASES {
            assert_eq!(
                may_read(world, protocol, user, &format!("$stream/{name}")),
                expected,
                "{protocol:?} {name}"
            );
        }
        assert!(!may_send(world, protocol, "ann", "$stream/open"));
    }
}

#[test]
fn consuming_a_queue() {
    let world = &mut broker_with("subscribe", "queue", "");
    NAMES.into_iter().for_each(|name| queue(world, name, &[]));
    for protocol in [MQTT, AMQP] {
        for (user, name, expected) in CASES {
            assert_eq!(
                may_read(world, protocol, user, &format!("$queue/{name}")),
                expected,
                "{protocol:?} {name}"
            );
        }
        assert!(!may_send(world, protocol, "ann", "$queue/open"));
    }
}

#[test]
fn being_in_a_group() {
    let world = &mut broker_with("subscribe", "group", "");
    world.add_rules(&["allow subscribe stream s"]);
    stream(world, "s", "none");
    let denial = ResponseError::GroupAuthorizationFailed;
    for (user, name, expected) in CASES {
        for protocol in [MQTT, AMQP] {
            let place = format!("$share/{name}/$stream/s");
            assert_eq!(may_read(world, protocol, user, &place), expected, "{protocol:?} {name}");
        }
        let line = &mut world.kafka_as(user);
        assert_eq!(is_allowed(outsider(name).commit(line, ("s", 0), 0), denial), expected);
        assert_eq!(is_allowed(line.fetch_offset(name, ("s", 0), false), denial), expected);
        let invited = if expected { ResponseError::MemberIdRequired } else { denial };
        assert_eq!(Classic::new(name, "s").try_join(line).err(), Some(invited));
        if !expected {
            assert_eq!(Managed::new(name, "m", &["s"]).heartbeat(line), Err(denial));
            assert_eq!(checked(line.describe_classic(name).error_code), Err(denial));
        }
        assert_eq!(line.delete_group(name), Err(denial));
    }
    outsider("other").commit(&mut world.kafka_as("root"), ("s", 0), 0).unwrap();
    assert_eq!(Vec::from_iter(world.kafka_as("ann").list_groups(&[], &[]).into_keys()), ["open"]);
}

#[test]
fn administering_a_stream() {
    let world = &mut broker_with("administer", "stream", "");
    let denial = ResponseError::TopicAuthorizationFailed;
    for (user, name, expected) in CASES {
        assert_eq!(is_allowed(world.kafka_as(user).create(name, 1, &[]), denial), expected);
        if !expected {
            stream(world, name, "none");
        }
        assert!(!may_read(world, KAFKA, user, &format!("$stream/{name}")));
        assert_eq!(is_allowed(world.kafka_as(user).delete(name), denial), expected);
    }
}

#[test]
fn administering_a_queue() {
    let world = &mut broker_with("administer", "queue", "");
    world.add_rules(&["allow publish queue *"]);
    // A JMS client makes the queue that it names.
    for (user, name, expected) in CASES.into_iter().rev() {
        let capabilities = amqp::Symbols::new(&["queue"]);
        let target = amqp::Target { address: Some(name), capabilities, ..Default::default() };
        let link = Amqp::of(world, user).attach(world, sender_to(target));
        assert_eq!(is_allowed(link, Condition::UnauthorizedAccess), expected, "{user} {name}");
    }
    let dynamic = amqp::Source { dynamic: true, address: None, ..source("") };
    let link = Amqp::of(world, "ann").attach(world, crate::script::amqp::receiver_of(dynamic));
    assert_eq!(link, Err(Condition::UnauthorizedAccess));
}

#[test]
fn administering_a_group() {
    let world = &mut broker_with("administer", "group", "");
    stream(world, "s", "none");
    for (user, name, expected) in CASES {
        outsider(name).commit(&mut world.kafka_as("root"), ("s", 0), 0).unwrap();
        let result = world.kafka_as(user).delete_group(name);
        assert_eq!(is_allowed(result, ResponseError::GroupAuthorizationFailed), expected);
    }
}

#[test]
fn using_a_transactional_id() {
    let world = &mut broker_with("publish", "transaction", "");
    world.add_rules(&["allow publish stream mine"]);
    ["mine", "theirs"].into_iter().for_each(|name| stream(world, name, "none"));
    Transactor::init(&mut world.kafka_as("root"), "other", 1000).unwrap();
    for (user, name, expected) in CASES {
        let result = Transactor::init(&mut world.kafka_as(user), name, 1000);
        assert_eq!(is_allowed(result, ResponseError::TransactionalIdAuthorizationFailed), expected);
    }
    let line = &mut world.kafka_as("ann");
    let mut producer = Transactor::init(line, "open", 60_000).unwrap();
    assert_eq!(producer.write(line, ("mine", 0), "a"), Ok(0));
    assert_eq!(producer.add(line, &[("theirs", 0)]), Err(ResponseError::TopicAuthorizationFailed));
    assert_eq!(outsider("g").enlist(line, &producer), Err(ResponseError::GroupAuthorizationFailed));
    let listed = line.call(0, &ListTransactionsRequest::default()).unwrap().transaction_states;
    assert_eq!(Vec::from_iter(listed.iter().map(|it| &**it.transactional_id)), ["open"]);
}

#[test]
fn kafka_is_told_only_of_streams_that_it_may_use_and_makes_none_unasked() {
    let world = &mut broker(&["allow publish stream open* ann"]);
    ["open", "other"].into_iter().for_each(|name| stream(world, name, "none"));
    let line = &mut world.kafka_as("ann");
    let mut ask = |names: Option<[&str; 3]>| {
        let topic = |name| MetadataRequestTopic::default().with_name(Some(text(name).into()));
        let request = MetadataRequest::default().with_topics(names.map(|it| it.map(topic).into()));
        let topics = line.call(12, &request).unwrap().topics;
        Vec::from_iter(
            topics
                .iter()
                .map(|it| (it.name.as_ref().unwrap().to_string(), checked(it.error_code).err())),
        )
    };
    let errors = Vec::from_iter(
        ask(Some(["other", "missing", "open-new"])).into_iter().map(|it| it.1.unwrap()),
    );
    let denial = ResponseError::TopicAuthorizationFailed;
    assert_eq!(errors, [denial, denial, ResponseError::UnknownTopicOrPartition]);
    assert_eq!(ask(None), [("open".into(), None)]);
}

#[test]
fn placeholders_stand_for_the_user_on_every_protocol() {
    let world = &mut broker(&["allow publish topic t/{user}/#", "allow subscribe stream {user}.*"]);
    add_gateway(world);
    ["ann.s", "bob.s"].into_iter().for_each(|name| stream(world, name, "none"));
    for protocol in ALL {
        assert!(
            may_send(world, protocol, "ann", "t/ann/x")
                && !may_send(world, protocol, "ann", "t/bob/x")
        );
        assert!(
            may_read(world, protocol, "ann", "$stream/ann.s")
                && !may_read(world, protocol, "ann", "$stream/bob.s")
        );
    }
}

#[test]
fn with_no_rule_every_user_may_do_everything() {
    let world = &mut broker(&[]);
    world.kafka_as("ann").create("gateway", 1, &[("mq.filters", "#")]).unwrap();
    for protocol in ALL {
        assert!(
            may_send(world, protocol, "bob", "t/x")
                && may_read(world, protocol, "bob", "$stream/gateway")
        );
    }
}
