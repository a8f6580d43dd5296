//! One single-producer, single-consumer ring for each ordered pair of cores.

use std::collections::VecDeque;

use rtrb::{Consumer, Producer, RingBuffer};

use super::Core;

/// One core's ends of the rings, indexed by the core at the other end.
#[derive(Debug)]
pub struct Port<T> {
    outgoing: Vec<Option<Producer<T>>>,
    incoming: Vec<Option<Consumer<T>>>,
}

/// Joins `cores` ports with rings of `capacity` envelopes.
pub fn connect<T>(cores: usize, capacity: usize) -> Vec<Port<T>> {
    let mut ports: Vec<_> =
        (0..cores).map(|_| Port { outgoing: Vec::new(), incoming: Vec::new() }).collect();
    for from in 0..cores {
        for to in 0..cores {
            let (producer, consumer) = (from != to).then(|| RingBuffer::new(capacity)).unzip();
            ports[from].outgoing.push(producer);
            ports[to].incoming.push(consumer);
        }
    }
    ports
}

impl<T> Port<T> {
    /// Moves as much of `queue` as fits, in one batch. The rest stays in `queue`, in order.
    pub fn send(&mut self, to: Core, queue: &mut VecDeque<T>) {
        let ring = self.outgoing[to.index()].as_mut().expect("a core has no ring to itself");
        let count = ring.slots().min(queue.len());
        let chunk = ring.write_chunk_uninit(count).expect("only this end takes up slots");
        chunk.fill_from_iter(queue.drain(..count));
    }

    /// Takes what `from` has sent so far.
    pub fn receive(&mut self, from: Core) -> impl Iterator<Item = T> {
        let ring = self.incoming[from.index()].as_mut().filter(|ring| !ring.is_empty());
        ring.and_then(|ring| ring.read_chunk(ring.slots()).ok()).into_iter().flatten()
    }

    pub fn has_mail(&self) -> bool {
        self.incoming.iter().flatten().any(|ring| !ring.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_ring_leaves_the_rest_with_the_sender_in_order() {
        let mut ports = connect::<u32>(2, 4);
        let (mut queue, mut received) = ((0..10).collect::<VecDeque<_>>(), Vec::new());
        for left in [6, 2, 0] {
            ports[0].send(Core(1), &mut queue);
            assert_eq!(queue.len(), left);
            assert!(ports[1].has_mail() && !ports[0].has_mail());
            received.extend(ports[1].receive(Core(0)));
        }
        assert_eq!(received, (0..10).collect::<Vec<_>>());
    }
}
