//! Finding who wants a topic, among few filters and among many.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use tercet::unstable::engine::routing::{Matches, Recipient, Routes, Subscriber};
use tercet::unstable::engine::{Channel, ConnectionId, Grant};

fn find(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("routing");
    for (kind, last_level) in [("exact", "temperature"), ("wildcard", "+")] {
        for count in [1_000, 1_000_000] {
            let mut routes = Routes::new(1);
            for index in 0..count {
                let subscriber = Subscriber {
                    connection: ConnectionId { index, generation: 0 },
                    channel: Channel(0),
                };
                let filter = format!("site/{}/device/{index}/{last_level}", index % 100);
                routes.set(&filter.into(), Recipient::Channel(subscriber), Some(Grant::default()));
            }
            let topic = |index| format!("site/{}/device/{index}/temperature", index % 100);
            let topics: Vec<_> = (0..count).step_by(count as usize / 1000).map(topic).collect();
            let (mut topics, mut found) = (topics.iter().cycle(), Matches::default());
            group.bench_function(BenchmarkId::new(kind, count), |bencher| {
                bencher.iter(|| {
                    routes.find(black_box(topics.next().unwrap()), &mut found);
                    assert_eq!(found.subscriptions.len(), 1);
                });
            });
        }
    }
}

criterion_group!(benches, find);
criterion_main!(benches);
