//! The duties that MQTT 3.1.1 and 5.0 lay on a server. `tests/mqtt-statements.md` says which test
//! proves each numbered statement.

mod backlogs;
mod bytes;
mod delayed_wills;
mod exactly_once;
mod exchanges;
mod handshake;
mod limits;
mod malformed;
mod outage;
mod retaining;
mod sessions;
mod sharing;
mod statements;
mod subscribing;
mod topics;
mod wills;

use std::time::Duration;

use tercet::unstable::codec::mqtt::Version::{V5, V31, V311};
use tercet::unstable::codec::mqtt::*;

use self::outage::{OUTAGES, Outage, across_each_outage};
use super::{AtLeastOnce, AtMostOnce, ExactlyOnce, three_cores};
use crate::script::mqtt::*;
use crate::world::World;

const LEVELS: [Qos; 3] = [AtMostOnce, AtLeastOnce, ExactlyOnce];

/// Runs `test` on a new broker for each version.
fn in_each_version(mut test: impl FnMut(&mut World, Version)) {
    for version in [V311, V5] {
        println!("in {version:?}");
        test(&mut three_cores(), version);
    }
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn id(number: u16) -> PacketId {
    PacketId::new(number).unwrap()
}

fn success(packet_id: PacketId) -> Ack<'static> {
    Ack::new(packet_id, ReasonCode::Success)
}

/// A message with no packet id yet.
fn message<'a>(topic: &'a str, payload: &'a str, qos: Qos) -> Publish<'a> {
    Publish { topic, payload: payload.as_bytes(), qos, ..Default::default() }
}

fn will(payload: &str) -> Will<'_> {
    let (properties, payload) = (Properties::EMPTY, payload.as_bytes());
    Will { qos: AtLeastOnce, retain: false, properties, topic: "wills", payload }
}

/// An MQTT 5 client on core 0 that gets all that matches `filter`, at the QoS it was sent with.
fn watcher(world: &mut World, filter: &str) -> Mqtt {
    let mut watcher = Mqtt::on(world, 0, "watcher");
    watcher.subscribe(world, filter, ExactlyOnce);
    watcher
}

fn payloads(messages: &[Publish<'static>]) -> Vec<&'static str> {
    messages.iter().map(|message| str::from_utf8(message.payload).unwrap()).collect()
}

/// The payloads of all that `client` gets now.
#[track_caller]
fn received(world: &mut World, client: &mut Mqtt) -> Vec<&'static str> {
    payloads(&client.take_all(world))
}

/// A packet put together without the codec.
fn framed(first_byte: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    assert!(body.len() < 128, "the length takes one byte");
    [&[first_byte, body.len() as u8], &body[..]].concat()
}

/// What stands where a packet has no properties.
fn no_properties(version: Version) -> &'static [u8] {
    if version.is_v5() { b"\0" } else { b"" }
}
