//! Clients that send well-formed frames in any order, and wait for no answer.

use std::time::Duration;

use fastrand::Rng;

use super::*;

const COUNT: u32 = 20;

/// Nothing here takes a message for good: no link is settled, and no outcome is final.
fn any_frame(random: &mut Rng, window: &Flow<'static>) -> Performative<'static> {
    let handle = Handle(random.u32(..3));
    let sources = [
        source(JOBS),
        source(JOBS),
        source("/streams/s"),
        source("/streams/s/groups/g"),
        source("/queues/missing"),
        Source { distribution_mode: Some(DistributionMode::Copy), ..source(JOBS) },
        Source { durable: Durability::Configuration, ..source("s") },
        Source { capabilities: Symbols::new(&["shared"]), ..source("s") },
        Source { dynamic: true, ..Source::default() },
    ];
    match random.u8(..10) {
        0 | 1 => Detach { handle, closed: random.bool(), error: None }.into(),
        2 | 3 => Attach { handle, ..receiver_of(random.choice(sources).unwrap()) }.into(),
        4 | 5 => {
            let state = [None, Some(RELEASED), Some(modified(true, random.bool()))];
            let first = Serial(random.u32(..20));
            settlement(first, Some(first.plus(random.u32(..40))), random.choice(state).unwrap())
                .into()
        }
        _ => Flow {
            incoming_window: random.u32(..50),
            handle: Some(handle),
            link_credit: Some(random.u32(..30)),
            drain: random.bool(),
            echo: random.bool(),
            ..*window
        }
        .into(),
    }
}

/// Keeps to handles that the session has, since most of a run would otherwise follow its end.
fn misbehave(world: &mut World, random: &mut Rng) {
    let client = Amqp::connect(world, "client");
    let mut is_attached = [false; 3];
    for _ in 0..60 {
        let frame = any_frame(random, &client.session_flow());
        let is_fitting = match frame {
            Performative::Attach(it) => {
                !std::mem::replace(&mut is_attached[it.handle.0 as usize], true)
            }
            Performative::Detach(it) => std::mem::take(&mut is_attached[it.handle.0 as usize]),
            Performative::Flow(it) => is_attached[it.handle.unwrap().0 as usize],
            _ => true,
        };
        if is_fitting || random.u8(..100) == 0 {
            client.write(world, frame);
        }
        world.run_for(Duration::from_micros(random.u64(..2) * random.u64(..3_000)));
    }
    world.network.cut(client.wire);
}

#[test]
fn no_order_of_frames_loses_a_message_or_leaves_a_consumer_behind() {
    on_any_cores(|world| {
        world.create_stream("s", 1, &[]).unwrap();
        take_all(world, source("/streams/s/groups/g"));
        fill(world, JOBS, 0..COUNT);
        fill(world, "s", 0..COUNT);
        (0..30).for_each(|seed| misbehave(world, &mut Rng::with_seed(seed)));
        world.run_for(Duration::from_secs(60));

        let figures = world.describe_queue("jobs").1;
        assert!(figures.totals.redelivered > 0);
        assert_eq!((figures.consumers, figures.unacknowledged), (0, 0));
        for address in [JOBS, "/streams/s/groups/g"] {
            assert_eq!(numbers(&take_all(world, source(address))), Vec::from_iter(0..COUNT));
        }
    });
}
