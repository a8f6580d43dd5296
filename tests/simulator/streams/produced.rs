//! What a produced record does beside lying in its stream: it is retained, it answers a request, or
//! another destination refuses it.

use std::time::Duration;

use tercet::unstable::batch::{BatchBuilder, Compression, Offset};
use tercet::unstable::codec::mqtt::{Publish, Qos};
use tercet::unstable::engine::QueueSpec;

use crate::script::mqtt::Mqtt;
use crate::support::kafka::ResponseError::{KafkaStorageError, MessageTooLarge};
use crate::support::kafka::{Answer, Kafka};
use crate::world::{World, settings};

const RETAIN: (&str, &str) = ("mq.retain", "true");

fn with_stream(seed: u64, filters: &str) -> World {
    let mut world = World::new(seed, settings(3));
    world.start().unwrap();
    world.create("s", 1, &[("mq.filters", filters)]).unwrap();
    world
}

fn produce(
    world: &mut World,
    topic: &str,
    value: Option<&str>,
    more: &[(&str, &str)],
) -> Answer<i64> {
    let headers = more.iter().copied().chain([("mq.topic", topic)]);
    let headers = headers.map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
    let mut bytes = Vec::new();
    let mut builder = BatchBuilder::begin(&mut bytes).with_compression(Compression::Lz4);
    builder.push(&mut bytes, -1, None, value.map(str::as_bytes), headers);
    builder.finish(&mut bytes, Offset(0));
    world.produce(("s", 0), bytes.into())
}

fn crash(world: &mut World) {
    world.cut_power();
    world.settings.cores = world.settings.cores % 4 + 1;
    world.start().unwrap();
}

/// What a new subscriber gets, each as `topic=payload`.
fn found_on(world: &mut World, filter: &str) -> Vec<String> {
    let mut client = Mqtt::on(world, 0, "late");
    client.subscribe(world, filter, Qos::AtLeastOnce);
    let show = |it: &Publish<'_>| format!("{}={}", it.topic, str::from_utf8(it.payload).unwrap());
    let found = client.take_all(world).iter().map(show).collect();
    client.disconnect(world);
    found
}

#[test]
fn a_record_is_retained_with_no_subscriber_and_through_a_crash_and_a_tombstone_clears_it() {
    for seed in 0..6 {
        let world = &mut with_stream(seed, "t/#");
        produce(world, "t/plain", Some("x"), &[]).unwrap();
        produce(world, "t/a", Some("old"), &[RETAIN]).unwrap();
        produce(world, "t/a", Some("new"), &[RETAIN]).unwrap();
        produce(world, "t/a", Some("passing"), &[("mq.retain", "false")]).unwrap();
        if seed > 0 {
            crash(world);
        }
        world.run_for(Duration::from_millis(10));
        assert_eq!(found_on(world, "t/#"), ["t/a=new"], "seed {seed}");
        produce(world, "t/a", None, &[RETAIN]).unwrap();
        crash(world);
        assert_eq!(found_on(world, "t/#"), [""; 0], "seed {seed}");
    }
}

#[test]
fn a_record_that_is_routed_again_after_a_crash_does_not_undo_a_later_retained_message() {
    let world = &mut with_stream(0, "t/#");
    let mut publisher = Mqtt::on(world, 1, "p");
    produce(world, "t/a", Some("record"), &[RETAIN]).unwrap();
    world.run_for(Duration::from_millis(10));
    let later = Publish { topic: "t/a", payload: b"later", retain: true, ..Default::default() };
    publisher.hand_over(world, Publish { qos: Qos::AtLeastOnce, ..later });
    crash(world);
    assert_eq!(found_on(world, "t/#"), ["t/a=later"]);
}

#[test]
fn a_record_is_refused_whole_if_it_cannot_be_retained_or_collected() {
    let mut limited = settings(1);
    limited.limits.retained = 1000;
    let world = &mut World::started(limited);
    world.create("s", 1, &[("mq.filters", "t/#")]).unwrap();
    world.create("small", 1, &[("mq.filters", "t/small"), ("max.message.bytes", "500")]).unwrap();
    let large = "x".repeat(1000);
    assert_eq!(produce(world, "t/small", Some(&large), &[]), Err(MessageTooLarge));
    assert_eq!(produce(world, "t/a", Some(&large), &[RETAIN]), Ok(0));
    world.run_for(Duration::from_millis(10));
    assert_eq!(produce(world, "t/b", Some("x"), &[RETAIN]), Err(KafkaStorageError));
    assert_eq!(produce(world, "t/small", Some("x"), &[]), Ok(1));
}

#[test]
fn a_reply_reaches_the_queue_or_stream_that_its_topic_names_once() {
    for seed in 0..6 {
        let world = &mut with_stream(seed, "$queue/#,$stream/answers");
        world.create_queue("q", QueueSpec::default());
        world.create("answers", 1, &[]).unwrap();
        world.create("other", 1, &[]).unwrap();
        for topic in ["$queue/gone", "$queue/q", "$stream/answers", "$stream/other"] {
            produce(world, topic, Some("pong"), &[]).unwrap();
            world.run_for(Duration::from_millis(seed));
            crash(world);
        }
        assert_eq!(found_on(world, "$queue/q"), ["$queue/q=pong"], "seed {seed}");
        let counts = ["answers", "other"].map(|name| world.records((name, 0)).unwrap().len());
        assert_eq!(counts, [1, 0], "seed {seed}");
    }
}
