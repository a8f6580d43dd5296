//! `max_message_rate` and `max_byte_rate`.

use std::num::NonZeroU64;
use std::time::Duration;

use bytes::Bytes;
use tercet::unstable::batch::{BatchBuilder, Offset};
use tercet::unstable::codec::mqtt::{Connect, Version};

use super::*;
use crate::script::mqtt::Mqtt;
use crate::support::kafka::Kafka;

fn limited(messages: u64, bytes: u64) -> World {
    let mut settings = world::settings(3);
    (settings.limits.message_rate, settings.limits.byte_rate) =
        (NonZeroU64::new(messages), NonZeroU64::new(bytes));
    World::started(settings)
}

#[test]
fn a_client_past_its_rate_waits_alone_and_loses_nothing() {
    for world in [&mut limited(100, 0), &mut limited(0, 100_000)] {
        let (mut reader, mut other) = (Mqtt::on(world, 1, "reader"), Mqtt::on(world, 2, "other"));
        reader.subscribe(world, "t", AtMostOnce);
        let connect = Connect { keep_alive: 1, ..Connect::new(Version::V5, "fast") };
        let (mut fast, start) = (Mqtt::accepted(world, connect, false), world.now().instant);
        (0..1000).for_each(|_| fast.publish(world, "t", &[0; 993], AtMostOnce));

        (0..500).for_each(|_| assert_eq!(reader.message(world).topic, "t"));
        let asked = world.now().instant;
        other.publish(world, "u", b"", AtLeastOnce);
        other.outcome(world);
        assert!(world.now().instant - asked < Duration::from_millis(5));
        (0..500).for_each(|_| assert_eq!(reader.message(world).topic, "t"));
        // The first second's worth is a burst.
        let seconds = (world.now().instant - start).as_secs_f64();
        assert!((8.9..9.1).contains(&seconds), "{seconds}");
    }
}

#[test]
fn each_record_of_a_batch_counts() {
    let (world, mut batch) = (&mut limited(100, 0), Vec::new());
    world.create_stream("s", 1, &[]).unwrap();
    let mut builder = BatchBuilder::begin(&mut batch);
    (0..500).for_each(|_| builder.push(&mut batch, -1, None, Some(b"x"), None::<(&[u8], _)>));
    builder.finish(&mut batch, Offset(0));
    let (batch, start, mut line) = (Bytes::from(batch), world.now().instant, world.kafka_line());
    assert_eq!([0; 2].map(|_| line.produce(("s", 0), batch.clone())), [Ok(0), Ok(500)]);
    assert_eq!((world.now().instant - start).as_secs_f64().round(), 4.0);
}
