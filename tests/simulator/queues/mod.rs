//! Named queues, filled and consumed over MQTT, on several cores. `amqp` has what only AMQP can ask.

mod consuming;
mod dead_letters;
mod filling;
mod limits;
mod managing;

use std::ops::Range;
use std::time::Duration;

use tercet::unstable::codec::mqtt::Qos::{AtLeastOnce, AtMostOnce, ExactlyOnce};
use tercet::unstable::codec::mqtt::Version::V5;
use tercet::unstable::codec::mqtt::*;
use tercet::unstable::engine::{Death, History, QueueFigures, QueueSpec};

use crate::script::device::{all, number_of, numbered, publish};
use crate::script::mqtt::{MOMENT, Mqtt, id_on, lasting, properties};
use crate::world::{self, World};

const JOBS: &str = "$queue/jobs";

/// A broker with the queue `jobs`.
fn with_queue(spec: QueueSpec) -> World {
    let mut world = World::started(world::settings(3));
    world.create_queue("jobs", spec);
    world
}

fn filtered(filter: &str) -> QueueSpec {
    QueueSpec { filters: vec![filter.into()], ..QueueSpec::default() }
}

fn fill(world: &mut World, numbers: Range<usize>) {
    publish(world, 0, JOBS, numbers);
}

/// A consumer of `jobs` that takes `window` unacknowledged messages.
fn worker(world: &mut World, core: u8, window: u16) -> Mqtt {
    let stem = format!("worker{}-", world.random.u32(..));
    let properties = properties(&[Property::ReceiveMaximum(window)]);
    let connect =
        Connect { properties, keep_alive: 0, ..Connect::new(V5, id_on(world, core, &stem)) };
    let mut worker = Mqtt::accepted(world, connect, false);
    worker.subscribe(world, JOBS, AtLeastOnce);
    worker
}

fn numbers(messages: &[Publish<'_>]) -> Vec<usize> {
    messages.iter().map(number_of).collect()
}

/// Takes all that `jobs` has.
fn drain(world: &mut World) -> Vec<usize> {
    let mut worker = worker(world, 0, 100);
    let taken = numbers(&worker.take_all(world));
    worker.disconnect(world);
    taken
}

fn figures(world: &mut World) -> QueueFigures {
    world.describe_queue("jobs").1
}

fn user_property<'a>(message: &Publish<'a>, name: &str) -> Option<&'a str> {
    message.properties.user_properties().find(|(found, _)| *found == name).map(|(_, value)| value)
}

fn reject(world: &mut World, worker: &mut Mqtt, message: &Publish<'_>) {
    let refusal = Ack::new(message.packet_id.unwrap(), ReasonCode::UnspecifiedError);
    worker.send(world, Packet::PubAck(refusal));
}

fn restart(world: &mut World, cores: usize) {
    world.cut_power();
    world.settings.cores = cores;
    world.start().unwrap();
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}
