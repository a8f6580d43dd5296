//! A client with a stored session, and numbered messages for it.

use std::ops::Range;

use tercet::unstable::codec::mqtt::*;

use super::mqtt::{Mqtt, id_on, lasting};
use crate::world::World;

#[derive(Clone, Copy)]
pub struct Device(pub &'static str);

impl Device {
    /// Leaves a session on `core` that is subscribed to `filter`, and has no connection.
    pub fn asleep(world: &mut World, core: u8, stem: &str, filter: &str) -> Self {
        let device = Self(id_on(world, core, stem));
        let mut client = Mqtt::accepted(world, device.connect(), false);
        client.subscribe(world, filter, Qos::ExactlyOnce);
        client.disconnect(world);
        device
    }

    pub fn connect(self) -> Connect<'static> {
        Connect { keep_alive: 0, ..lasting(Version::V5, self.0, u32::MAX) }
    }

    #[track_caller]
    pub fn wake(self, world: &mut World) -> Mqtt {
        Mqtt::accepted(world, self.connect(), true)
    }

    /// The numbers of the messages in its backlog, which is left empty.
    #[track_caller]
    pub fn drain(self, world: &mut World) -> Vec<usize> {
        let mut client = self.wake(world);
        let numbers = client.take_all(world).iter().map(number_of).collect();
        client.disconnect(world);
        numbers
    }

    /// Ends the session with a clean start.
    pub fn reset(self, world: &mut World) {
        Mqtt::accepted(world, Connect::new(Version::V5, self.0), false).disconnect(world);
    }
}

/// A payload of 1,000 bytes, every part of which depends on its number.
pub fn numbered(number: usize) -> String {
    format!("{number:010}").repeat(100)
}

#[track_caller]
pub fn number_of(message: &Publish<'_>) -> usize {
    let number = str::from_utf8(&message.payload[..10]).unwrap().parse().unwrap();
    assert!(message.payload == numbered(number).as_bytes(), "message {number} has changed");
    number
}

/// Publishes at QoS 1 from `core`, and waits until all are accepted.
#[track_caller]
pub fn publish(world: &mut World, core: u8, topic: &str, numbers: Range<usize>) {
    let mut publisher = Mqtt::on(world, core, "publisher");
    for number in numbers.clone() {
        publisher.publish(world, topic, numbered(number).as_bytes(), Qos::AtLeastOnce);
    }
    for _ in numbers {
        assert_eq!(publisher.outcome(world), ReasonCode::Success);
    }
    publisher.disconnect(world);
}

pub fn all(numbers: Range<usize>) -> Vec<usize> {
    numbers.collect()
}
