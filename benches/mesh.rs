//! Envelopes across the rings between two threads, there and back, alone and in batches.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use tercet::unstable::engine::Note;
use tercet::unstable::mesh::{self, Core};
use tercet::unstable::shard::Envelope;

fn round_trip(criterion: &mut Criterion) {
    let [mut near, mut far] = mesh::connect::<Envelope>(2, 1024).try_into().unwrap();
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut queue = VecDeque::new();
            while !is_done.load(Ordering::Relaxed) {
                queue.extend(far.receive(Core(0)));
                if queue.is_empty() {
                    std::hint::spin_loop();
                } else {
                    far.send(Core(0), &mut queue);
                }
            }
        });
        let mut group = criterion.benchmark_group("mesh round trip");
        for batch in [1, 16, 256] {
            let mut queue: VecDeque<_> =
                (0..batch).map(|_| Envelope::Engine(Note::Queues(Vec::new()))).collect();
            group.throughput(Throughput::Elements(batch as u64));
            group.bench_function(BenchmarkId::from_parameter(batch), |bencher| {
                bencher.iter(|| {
                    near.send(Core(1), &mut queue);
                    while queue.len() < batch {
                        queue.extend(near.receive(Core(1)));
                    }
                });
            });
        }
        is_done.store(true, Ordering::Relaxed);
    });
}

criterion_group!(benches, round_trip);
criterion_main!(benches);
