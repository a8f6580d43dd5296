//! Logins and the access list, through the wire of each protocol, on three cores.

mod changes;
mod logins;
mod matrix;
mod ways_round;

use bytes::Bytes;
use tercet::unstable::auth::AccessEdit;
use tercet::unstable::batch::{BatchBuilder, Offset};
use tercet::unstable::codec::amqp::{self, Condition, DeliveryState};
use tercet::unstable::codec::mqtt::{Properties, Qos, ReasonCode};
use tercet::unstable::engine::QueueSpec;
use tercet::unstable::message::Origin::{self, Amqp as AMQP, Kafka as KAFKA, Mqtt as MQTT};

use crate::script::access::*;
use crate::script::amqp::{Amqp, data, receiver, sender};
use crate::script::mqtt::{MOMENT, Mqtt, options};
use crate::support::kafka::{Kafka, ResponseError};
use crate::world::{self, World};

const ALL: [Origin; 3] = [MQTT, KAFKA, AMQP];

/// A broker with the users ann and bob, the administrator root, and these rules.
fn broker(rules: &[&str]) -> World {
    let mut world = World::started(world::settings(3));
    world
        .edit_access([user("ann"), user("bob"), user("root").admin(true)].map(AccessEdit::AddUser));
    world.add_rules(rules);
    world
}

fn stream(world: &mut World, name: &str, filters: &str) {
    world.create_stream(name, 1, &[("mq.filters", filters)]).unwrap();
}

fn queue(world: &mut World, name: &str, filters: &[&str]) {
    let filters = filters.iter().map(|filter| filter.to_string()).collect();
    world.create_queue(name, QueueSpec { filters, ..QueueSpec::default() });
}

fn record(key: Option<&str>, topic: Option<&str>) -> Bytes {
    let mut out = Vec::new();
    let mut builder = BatchBuilder::begin(&mut out);
    let header = topic.map(|topic| (&b"mq.topic"[..], Some(topic.as_bytes())));
    builder.push(&mut out, -1, key.map(str::as_bytes), Some(b"x"), header);
    builder.finish(&mut out, Offset(0));
    out.into()
}

/// `place` is as MQTT writes it.
fn address(place: &str) -> String {
    let member = place.strip_prefix("$share/").and_then(|rest| rest.split_once("/$stream/"));
    match (member, place.strip_prefix("$stream/"), place.strip_prefix("$queue/")) {
        (Some((group, stream)), ..) => format!("/streams/{stream}/groups/{group}"),
        (_, Some(name), _) => format!("/streams/{name}"),
        (_, _, Some(name)) => format!("/queues/{name}"),
        _ => format!("/topics/{place}"),
    }
}

/// Whether `result` is a success. Any failure but `denial` fails the test.
#[track_caller]
fn is_allowed<T, E: PartialEq + std::fmt::Debug>(result: Result<T, E>, denial: E) -> bool {
    result.map_err(|error| assert_eq!(error, denial)).is_ok()
}

#[track_caller]
fn mqtt_allows(reason: ReasonCode) -> bool {
    is_allowed(if reason.is_error() { Err(reason) } else { Ok(()) }, ReasonCode::NotAuthorized)
}

/// Kafka reaches a topic or a queue through the stream `gateway`.
#[track_caller]
fn may_send(world: &mut World, protocol: Origin, user: &str, place: &str) -> bool {
    match protocol {
        MQTT => {
            let mut client = Mqtt::of(world, user);
            client.publish(world, place, b"x", Qos::AtLeastOnce);
            mqtt_allows(client.outcome(world))
        }
        KAFKA => {
            let (stream, topic) =
                place.strip_prefix("$stream/").map_or(("gateway", Some(place)), |it| (it, None));
            let result = world.kafka_as(user).produce((stream, 0), record(None, topic));
            is_allowed(result, ResponseError::TopicAuthorizationFailed)
        }
        AMQP => {
            let mut client = Amqp::of(world, user);
            let link = client.attach(world, sender(&address(place)));
            let outcome = link.map(|link| client.send(world, link, &data(b"x")));
            is_allowed(
                outcome.map(|it| assert_eq!(it, DeliveryState::ACCEPTED)),
                Condition::UnauthorizedAccess,
            )
        }
    }
}

/// The client is gone again afterwards.
#[track_caller]
fn may_read(world: &mut World, protocol: Origin, user: &str, place: &str) -> bool {
    let (wire, is_allowed) = match protocol {
        MQTT => {
            let mut client = Mqtt::of(world, user);
            client.send_subscribe(world, place, options(Qos::AtLeastOnce), Properties::EMPTY);
            (client.wire, mqtt_allows(client.suback(world)))
        }
        KAFKA => {
            let (name, mut line) = (place.strip_prefix("$stream/").unwrap(), world.kafka_as(user));
            let fetch = crate::support::transactor::committed_fetch((name, 0), 0, 1 << 20);
            let code = line.call(12, &fetch).unwrap().responses[0].partitions[0].error_code;
            (
                line.wire,
                is_allowed(
                    crate::support::kafka::checked(code),
                    ResponseError::TopicAuthorizationFailed,
                ),
            )
        }
        AMQP => {
            let mut client = Amqp::of(world, user);
            let link = client.attach(world, receiver(&address(place)));
            (client.wire, is_allowed(link, Condition::UnauthorizedAccess))
        }
    };
    world.network.close(wire);
    world.run_for(MOMENT);
    is_allowed
}

#[track_caller]
fn subscriber(world: &mut World, user: &str, filter: &str) -> Mqtt {
    let mut client = Mqtt::of(world, user);
    client.subscribe(world, filter, Qos::AtLeastOnce);
    client
}

#[track_caller]
fn amqp_receiver(world: &mut World, user: &str, place: &str) -> (Amqp, amqp::Handle) {
    let mut client = Amqp::of(world, user);
    let link = client.attach(world, receiver(&address(place))).unwrap();
    (client, link)
}

fn topics(client: &mut Mqtt, world: &mut World) -> Vec<&'static str> {
    client.take_all(world).iter().map(|message| message.topic).collect()
}

#[track_caller]
fn send_as_root(world: &mut World, places: &[&str]) {
    places.iter().for_each(|place| assert!(may_send(world, MQTT, "root", place)));
}

const NONE: [&str; 0] = [];
