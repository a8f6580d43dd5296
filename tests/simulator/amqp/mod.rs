//! AMQP through the wire, wherever the engine has a part. Each test runs on one core and on several.

mod credit;
mod disorder;
mod nodes;
mod outcomes;
mod streams;
mod subscriptions;

use std::ops::Range;

use tercet::unstable::codec::amqp::*;
use tercet::unstable::engine::QueueSpec;

use crate::script::amqp::{Received, *};
use crate::script::mqtt::MOMENT;
use crate::world::{self, World};

const JOBS: &str = "/queues/jobs";
const ACCEPTED: DeliveryState<'_> = DeliveryState::ACCEPTED;
const RELEASED: DeliveryState<'_> = DeliveryState::RELEASED;
const NOTHING: [u32; 0] = [];

/// Runs `test` on brokers that have the queue `jobs`, whose dead letters go to `dead`.
fn on_any_cores(test: impl Fn(&mut World)) {
    for cores in [1, 3] {
        let mut world = World::started(world::settings(cores));
        world.create_queue(
            "jobs",
            QueueSpec { dead_letter: Some("dead".into()), ..QueueSpec::default() },
        );
        test(&mut world);
    }
}

/// Its payload is the number, and so is its application property `n`.
fn numbered(number: u32) -> Vec<u8> {
    let mut message = Vec::new();
    encode_map_section(Descriptor::ApplicationProperties, &mut message, |map| {
        map.entry("n", number);
    });
    [message, data(number.to_string().as_bytes())].concat()
}

fn number(received: &Received) -> u32 {
    str::from_utf8(received.payload()).unwrap().parse().unwrap()
}

fn numbers(received: &[Received]) -> Vec<u32> {
    received.iter().map(number).collect()
}

/// Each one's number and delivery count.
fn counted(received: &[Received]) -> Vec<(u32, u32)> {
    received.iter().map(|one| (number(one), one.delivery_count())).collect()
}

fn fill(world: &mut World, address: &str, numbers: Range<u32>) {
    let (mut client, link) = attached(world, sender(address));
    numbers.for_each(|n| assert_eq!(client.send(world, link, &numbered(n)), ACCEPTED));
}

#[track_caller]
fn attached(world: &mut World, attach: Attach<'_>) -> (Amqp, Handle) {
    let mut client = Amqp::connect(world, "client");
    let link = client.attach(world, attach).unwrap();
    (client, link)
}

#[track_caller]
fn refusal(world: &mut World, attach: Attach<'_>) -> Condition<'static> {
    Amqp::connect(world, "client").attach(world, attach).unwrap_err()
}

/// Takes all that a source has, once whatever is under way has happened.
#[track_caller]
fn take_all(world: &mut World, source: Source<'_>) -> Vec<Received> {
    world.run_for(MOMENT);
    let settled = Attach { snd_settle_mode: SenderSettleMode::Settled, ..receiver_of(source) };
    let (mut client, link) = attached(world, settled);
    let received = client.drain(world, link, 10_000);
    client.detach(world, link, false);
    received
}

/// A filter set of one described value.
fn filter(kind: &str, value: impl Encode) -> Map<'static> {
    Map::build(Box::leak(Box::default()), |map| {
        map.value(Symbol("filter")).described(Symbol(kind)).value(value);
    })
}

fn selector(text: &str) -> Map<'static> {
    filter("apache.org:selector-filter:string", text)
}

fn no_local() -> Map<'static> {
    filter("apache.org:no-local-filter:list", Data::List(List::EMPTY))
}

fn modified(delivery_failed: bool, undeliverable_here: bool) -> DeliveryState<'static> {
    Modified { delivery_failed, undeliverable_here, ..Modified::default() }.into()
}

#[track_caller]
fn rejection(state: DeliveryState<'static>) -> Condition<'static> {
    let DeliveryState::Rejected(Rejected { error: Some(error) }) = state else {
        panic!("expected a rejection, and got {state:?}")
    };
    error.condition
}
