//! Building, checking and compacting a batch of about 1 MiB.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use tercet::unstable::batch::{
    Batch, BatchBuilder, Compression, Offset, murmur2, retain, validate,
};

const BATCH_LEN: usize = 1 << 20;
const INFLATE_LIMIT: usize = 128 << 20;

/// Values of `len` bytes that add up to a batch, drawn from few letters so that they compress.
fn values(len: usize) -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..BATCH_LEN / len).map(|_| (0..len).map(|_| rng.u8(b'a'..=b'd')).collect()).collect()
}

fn build(out: &mut Vec<u8>, values: &[Vec<u8>], codec: Compression) {
    out.clear();
    let mut builder = BatchBuilder::begin(out).with_compression(codec);
    for (timestamp, value) in (1_700_000_000_000..).zip(values) {
        let headers = [(&b"mq.topic"[..], Some(&b"sensors/17/temperature"[..]))];
        builder.push(out, timestamp, Some(b"17"), Some(value), headers);
    }
    builder.finish(out, Offset(0));
}

fn plain(c: &mut Criterion) {
    let mut group = c.benchmark_group("batch");
    group.throughput(Throughput::Bytes(BATCH_LEN as u64));
    for len in [64, 1024] {
        let values = values(len);
        let (mut bytes, mut scratch, mut out) = (Vec::new(), Vec::new(), Vec::new());
        build(&mut bytes, &values, Compression::None);
        let batch = Batch::parse(&bytes).unwrap();

        group.bench_function(format!("build/{len}"), |b| {
            b.iter(|| build(&mut out, black_box(&values), Compression::None));
        });
        group.bench_function(format!("validate/{len}"), |b| {
            b.iter(|| validate(black_box(&batch), &mut scratch, INFLATE_LIMIT).unwrap());
        });
        group.bench_function(format!("retain_half/{len}"), |b| {
            b.iter(|| {
                out.clear();
                retain(&batch, &mut scratch, INFLATE_LIMIT, &mut out, |r| r.offset.0 % 2 == 0)
            });
        });
    }
    group.finish();
}

fn compressed(c: &mut Criterion) {
    let mut group = c.benchmark_group("batch/validate_compressed");
    group.throughput(Throughput::Bytes(BATCH_LEN as u64));
    let values = values(1024);
    for codec in Compression::ALL.into_iter().filter(|&codec| codec != Compression::None) {
        let (mut bytes, mut scratch) = (Vec::new(), Vec::new());
        build(&mut bytes, &values, codec);
        let batch = Batch::parse(&bytes).unwrap();
        group.bench_function(codec.name(), |b| {
            b.iter(|| validate(black_box(&batch), &mut scratch, INFLATE_LIMIT).unwrap());
        });
    }
    group.finish();
}

fn key_hash(c: &mut Criterion) {
    c.bench_function("batch/murmur2", |b| b.iter(|| murmur2(black_box(b"sensors/17/temperature"))));
}

criterion_group!(benches, plain, compressed, key_hash);
criterion_main!(benches);
