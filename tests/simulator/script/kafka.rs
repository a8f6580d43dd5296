//! Lets the world answer Kafka requests, each on a connection of its own.

use tercet::unstable::codec::kafka::frame_len;
use tercet::unstable::message::Origin;

use crate::support::kafka::Kafka;
use crate::world::World;

impl Kafka for World {
    fn exchange(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        let (wire, mut response) = (self.network.connect(Origin::Kafka), Vec::new());
        let is_whole = |bytes: &[u8]| frame_len(bytes, usize::MAX).unwrap() == Some(bytes.len());
        self.network.write(wire, request);
        self.run_until("a Kafka response", |world| {
            !world.network.read(wire, &mut response)
                || is_whole(&response)
                || world.disk.has_halted()
        });
        self.network.close(wire);
        is_whole(&response).then_some(response)
    }
}
