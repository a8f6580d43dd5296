//! QoS 2 from one durable session to another, with the power cut at every step.

use std::collections::{BTreeMap, BTreeSet};

use tercet::unstable::shard::Settings;

use super::*;
use crate::world::{settings, small_sizes};

const COUNT: u16 = 3;

/// A sender and a receiver that keep their halves of the sessions, as the specification asks.
struct Pair {
    /// For each packet id that the sender has open, whether it has had PUBREC.
    sending: BTreeMap<PacketId, bool>,
    unreleased: BTreeSet<PacketId>,
    delivered: Vec<u16>,
}

impl Pair {
    fn send_open(&self, world: &mut World, sender: &mut Mqtt, dup: bool) {
        for (&id, &is_received) in &self.sending {
            let payload = &id.to_be_bytes();
            let publish =
                Publish { dup, packet_id: Some(id), payload, ..message("t", "", ExactlyOnce) };
            sender.send(
                world,
                if is_received { Packet::PubRel(success(id)) } else { Packet::Publish(publish) },
            );
        }
    }

    fn answer(&mut self, world: &mut World, client: &mut Mqtt) {
        while let Some(packet) = client.poll(world) {
            match packet {
                Packet::PubRec(ack) => {
                    assert_eq!(ack.reason, ReasonCode::Success);
                    self.sending.insert(ack.packet_id, true);
                    client.send(world, Packet::PubRel(ack));
                }
                Packet::PubComp(ack) => drop(self.sending.remove(&ack.packet_id)),
                Packet::Publish(publish) => {
                    if self.unreleased.insert(publish.packet_id.unwrap()) {
                        self.delivered
                            .push(u16::from_be_bytes(publish.payload.try_into().unwrap()));
                    }
                    client.acknowledge(world, &publish);
                }
                Packet::PubRel(ack) => {
                    self.unreleased.remove(&ack.packet_id);
                    client.send(world, Packet::PubComp(success(ack.packet_id)));
                }
                other => panic!("{other:?}"),
            }
        }
    }

    /// Whether a second passed in fewer than `steps`.
    fn run(&mut self, world: &mut World, clients: &mut [Mqtt; 2], steps: usize) -> bool {
        let until = world.now().instant + seconds(1);
        (0..steps).any(|_| {
            world.step(until);
            clients.iter_mut().for_each(|client| self.answer(world, client));
            world.now().instant >= until
        })
    }
}

/// Returns whether everything was over before the cut.
fn cut_after(steps: usize, seed: u64, filter: &str, cores_after: usize) -> bool {
    let world = &mut World::new(seed, Settings { sizes: small_sizes(), ..settings(3) });
    world.start().unwrap();
    let ids = [id_on(world, 1, "sender"), id_on(world, 2, "receiver")];
    let mut clients = ids.map(|id| Mqtt::accepted(world, lasting(V5, id, 600), false));
    clients[1].subscribe(world, filter, ExactlyOnce);
    let sending = (1..=COUNT).map(|number| (id(number), false)).collect();
    let mut pair = Pair { sending, unreleased: BTreeSet::new(), delivered: Vec::new() };
    pair.send_open(world, &mut clients[0], false);
    let was_over = pair.run(world, &mut clients, steps);

    Outage::PowerCut { cores: cores_after }.strike(world, clients);
    let mut clients = ids.map(|id| Mqtt::accepted(world, lasting(V5, id, 600), true));
    pair.send_open(world, &mut clients[0], true);
    pair.run(world, &mut clients, usize::MAX);
    let case = format!("seed {seed}, cut after {steps} steps, then {cores_after} cores");
    assert_eq!(pair.delivered, Vec::from_iter(1..=COUNT), "{case}");
    assert!(pair.sending.is_empty() && pair.unreleased.is_empty(), "{case}");
    was_over
}

fn cut_at_every_step(filter: &str) {
    for (seed, cores_after) in (0..).zip([1, 2, 3, 4]) {
        let steps = (0..).find(|steps| cut_after(*steps, seed, filter, cores_after));
        assert!(steps > Some(5), "the exchange was too short to be cut");
    }
}

#[test]
fn a_durable_subscriber_gets_each_message_once_wherever_the_power_is_cut() {
    cut_at_every_step("t");
}

#[test]
fn a_durable_member_of_a_group_gets_each_message_once_wherever_the_power_is_cut() {
    cut_at_every_step("$share/g/t");
}
