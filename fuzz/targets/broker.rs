//! A whole broker in the simulator, and connections of all three protocols that send it anything.
//!
//! The input is a run of frames: a byte that picks the connection, a length, and a body. Each frame
//! is given a sound outer length, so that the fuzzer works on what is inside.
#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../tests/simulator/world/mod.rs"]
mod world;

use std::time::Duration;

use tercet::unstable::codec::amqp::{Begin, FrameBody, Open, ProtocolHeader};
use tercet::unstable::codec::mqtt::{Connect, Properties, Property, Version};
use tercet::unstable::engine::{QueueRequest, QueueSpec, Request};
use tercet::unstable::mesh::Core;
use tercet::unstable::message::Origin;
use tercet::unstable::shard::{Command, Settings};
use world::{Wire, World};

/// By the number of the connection. The last of each protocol sends nothing but the input.
fn greeting(number: usize) -> (Origin, Vec<u8>) {
    let mut bytes = Vec::new();
    match number {
        0..=2 => {
            let mut expiry = Vec::new();
            Property::SessionExpiryInterval(60).encode(&mut expiry).unwrap();
            let stored = Connect {
                properties: Properties::from_encoded(&expiry),
                ..Connect::new(Version::V5, "a")
            };
            let connect = [stored, Connect::new(Version::V311, "b")].into_iter().nth(number);
            connect.into_iter().for_each(|it| it.encode(&mut bytes).unwrap());
            (Origin::Mqtt, bytes)
        }
        3 | 4 => (Origin::Kafka, bytes),
        _ => {
            bytes.extend(if number == 7 { ProtocolHeader::SASL } else { ProtocolHeader::AMQP });
            if number < 7 {
                Open::default().encode_frame(0, &mut bytes);
                Begin { incoming_window: 100, ..Begin::default() }.encode_frame(0, &mut bytes);
            }
            (Origin::Amqp, bytes)
        }
    }
}

fn framed(number: usize, body: &[u8]) -> Vec<u8> {
    let len = body.len() as u32;
    match (number, body) {
        (0..=2, [first, rest @ ..]) if rest.len() < 128 => {
            [&[*first, rest.len() as u8], rest].concat()
        }
        (0..=2, _) => body.into(),
        (3 | 4, _) => [&len.to_be_bytes(), body].concat(),
        _ => [&(len + 8).to_be_bytes(), &[2, u8::from(number == 7), 0, 0], body].concat(),
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let settings = Settings {
        sizes: world::small_sizes(),
        sys_interval: Duration::ZERO,
        ..world::settings(2)
    };
    let world = &mut World::started(settings);
    world.create_stream("s", 2, &[("mq.filters", "s,t/#")]).unwrap();
    let create =
        QueueRequest::Create(QueueSpec { filters: vec!["t/#".into()], ..QueueSpec::default() });
    world.ask(Core(0), |answer| {
        Command::Ask(Request::Queue(Box::new(("q".into(), create))), answer)
    });

    let (mut wires, mut input) = ([None::<Wire>; 8], input);
    while let [number, len, rest @ ..] = input {
        let (number, (body, rest)) =
            (usize::from(number % 8), rest.split_at(rest.len().min((*len).into())));
        wires[number].take_if(|wire| !world.network.read(*wire, &mut Vec::new()));
        let wire = *wires[number].get_or_insert_with(|| {
            let (protocol, greeting) = greeting(number);
            let wire = world.network.connect(protocol);
            world.network.write(wire, &greeting);
            wire
        });
        world.network.write(wire, &framed(number, body));
        world.run_for(Duration::from_millis(5));
        input = rest;
    }
    // Whatever it has stored, it must open again.
    world.stop();
    world.start().unwrap();
});
