//! One message into the outboxes of 100 MQTT subscribers, with its payload copied and shared.

use bytes::Bytes;
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use tercet::unstable::buffer::{Outbox, Pool, SHARE_FROM, Slice};
use tercet::unstable::codec::mqtt::{Connect, Version};
use tercet::unstable::config::Limits;
use tercet::unstable::engine::stream::Catalog;
use tercet::unstable::engine::{Channel, Grant};
use tercet::unstable::mesh::{Core, Placement};
use tercet::unstable::message::{Delivery, Encodings, Message, MessageId, Origin, Qos};
use tercet::unstable::protocol::Pass;
use tercet::unstable::protocol::{Context, Environment, Protocol, Scratch, mqtt};
use tercet::unstable::time::Now;

const SUBSCRIBERS: u64 = 100;
/// Messages between two sends.
const TURN: u64 = 8;

fn connected() -> (mqtt::Connection, Outbox) {
    let (mut connection, mut frame, now) = (mqtt::Connection::new(), Vec::new(), Now::default());
    Connect::new(Version::V5, "subscriber").encode(&mut frame).unwrap();
    let (mut connack, mut pool) = (Outbox::default(), Pool::default());
    let mut cx = Context {
        now,
        environment: &Environment::new(Limits::default(), Placement::even(Core(0), 1), 0),
        catalog: &Catalog::default(),
        local: ([127, 0, 0, 1], 1883).into(),
        advertised: None,
        certified: None,
        in_process: None,
        pass: &mut Pass::open(),
        peer: ([127, 0, 0, 1], 50_000).into(),
        out: connack.writer(&mut pool),
        unsent: 0,
        requests: &mut Vec::new(),
        last_heard: now.instant,
        slowed: false,
    };
    connection.handle_frame(frame[..].into(), &mut Scratch::default(), &mut cx).unwrap();
    (connection, Outbox::default())
}

fn fan_out(criterion: &mut Criterion) {
    let mut subscribers: Vec<_> = (0..SUBSCRIBERS).map(|_| connected()).collect();
    let (mut pool, mut encodings) = (Pool::default(), Encodings::default());
    let mut group = criterion.benchmark_group("fan-out");
    group.throughput(Throughput::Elements(SUBSCRIBERS * TURN));
    for len in [64, 1 << 10, SHARE_FROM, 64 << 10] {
        let bytes = Bytes::from(vec![7; len]);
        let shared = (len >= SHARE_FROM).then(|| ("shared", Slice::from(&bytes)));
        for (name, payload) in shared.into_iter().chain([("copied", Slice::from(&bytes[..]))]) {
            let message = Message {
                topic: "sensors/us/california/temperature",
                payload,
                qos: Qos::AtMostOnce,
                retain: false,
                id: MessageId::default(),
                received: Now::default().wall,
                publisher: "publisher",
                origin: Origin::Mqtt,
                native: &[],
            };
            group.bench_function(BenchmarkId::new(name, len), |bencher| {
                bencher.iter(|| {
                    for _ in 0..TURN {
                        let mut delivery =
                            Delivery::new(&message, mqtt::mapping::describe, &mut encodings);
                        for (connection, outbox) in &mut subscribers {
                            let out = &mut outbox.writer(&mut pool);
                            assert!(connection.deliver(
                                Channel(0),
                                &[Grant::default()],
                                &mut delivery,
                                Now::default(),
                                out
                            ));
                        }
                    }
                    subscribers
                        .iter_mut()
                        .for_each(|(_, outbox)| std::mem::take(outbox).recycle(&mut pool));
                });
            });
        }
    }
}

criterion_group!(benches, fan_out);
criterion_main!(benches);
