//! Consumer groups, case by case.

mod classic;
mod limits;
mod managed;
mod offsets;
mod tethered;

use std::marker::PhantomData;
use std::time::Duration;

use tercet::unstable::codec::kafka::messages::JoinGroupRequest;
use tercet::unstable::codec::kafka::{Request, encode_request};
use tercet::unstable::message::Origin;

use crate::clients::kafka::response;
use crate::support::groups::{Classic, Groups, Managed, NO_OFFSET, outsider};
use crate::support::kafka::ResponseError::*;
use crate::support::kafka::{Kafka, Partition, checked, text};
use crate::world::{Wire, World, settings};

const T0: Partition = ("t", 0);
const T1: Partition = ("t", 1);
const SECOND: Duration = Duration::from_secs(1);

/// Three cores, and the stream `t` with four partitions.
fn world() -> World {
    let mut world = World::new(0, settings(3));
    world.settings.sys_interval = Duration::ZERO;
    world.start().unwrap();
    world.create("t", 4, &[]).unwrap();
    world
}

/// Cuts the power, and starts on another number of cores.
fn crash(world: &mut World) {
    world.cut_power();
    world.settings.cores = world.settings.cores % 4 + 1;
    world.start().unwrap();
}

/// A request that the broker has, and may hold back.
struct Sent<R> {
    wire: Wire,
    version: i16,
    input: Vec<u8>,
    request: PhantomData<R>,
}

impl<R: Request> Sent<R> {
    fn new(world: &mut World, version: i16, request: &R) -> Self {
        let (wire, mut frame) = (world.network.connect(Origin::Kafka), Vec::new());
        encode_request(&mut frame, 0, Some(text("app")), version, request).unwrap();
        world.network.write(wire, &frame);
        world.run_for(Duration::from_millis(20));
        Self { wire, version, input: Vec::new(), request: PhantomData }
    }

    fn is_answered(&mut self, world: &mut World) -> bool {
        world.network.read(self.wire, &mut self.input);
        response::<R>(&self.input, self.version).is_some()
    }

    fn answer(mut self, world: &mut World) -> R::Response {
        world.run_until("a held answer", |world| self.is_answered(world));
        world.network.close(self.wire);
        response::<R>(&self.input, self.version).unwrap().0
    }
}

/// Gets an id if it needs one, and asks to join.
fn begin_join(world: &mut World, member: &mut Classic) -> Sent<JoinGroupRequest> {
    if member.me.id.is_empty() && member.me.instance.is_none() {
        assert_eq!(member.try_join(world), Err(MemberIdRequired));
    }
    Sent::new(world, 9, &member.join_request())
}

/// All join one generation, which the first must lead. Each is assigned its own id.
fn rebalance(world: &mut World, members: &mut [Classic]) {
    let joins: Vec<_> = members.iter_mut().map(|member| begin_join(world, member)).collect();
    for (member, join) in members.iter_mut().zip(joins) {
        member.take_join(join.answer(world)).unwrap();
    }
    let shares: Vec<_> = members.iter().map(|it| (&it.me.id[..], it.me.id.as_bytes())).collect();
    for member in &*members {
        assert_eq!(member.sync(world, &shares).unwrap(), member.me.id);
    }
}

fn stable_pair(world: &mut World, instances: [Option<&'static str>; 2]) -> [Classic; 2] {
    let mut pair = [(); 2].map(|()| Classic::new("g", "t"));
    pair.iter_mut().zip(instances).for_each(|(member, instance)| member.me.instance = instance);
    rebalance(world, &mut pair);
    pair
}
