//! MQTT through the wire, on several cores.

mod backlog;
mod budget;
mod conformance;
mod connecting;
mod delivering;
mod failing_disk;
mod negotiated;
mod overload;
mod rates;
mod retained;
mod runs;
mod streams;
mod system;
mod through_streams;

use tercet::unstable::codec::mqtt::Qos::{AtLeastOnce, AtMostOnce, ExactlyOnce};

use crate::world::{self, World};

fn three_cores() -> World {
    World::started(world::settings(3))
}
