//! The cost of decoding and encoding the MQTT packets that every message passes through.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use tercet::unstable::codec::mqtt::{
    AckKind, FixedHeader, Packet, PacketId, Properties, Property, Publish, Qos, ReasonCode, Version,
};

fn publish(c: &mut Criterion) {
    let mut block = Vec::new();
    for property in [Property::ContentType("text/plain"), Property::UserProperty("unit", "C")] {
        property.encode(&mut block).unwrap();
    }
    let topic = "sensors/us/california/temperature";
    let plain = Publish { topic, payload: &[7; 64], ..Publish::default() };
    let rich = Publish {
        qos: Qos::AtLeastOnce,
        packet_id: Some(PacketId::FIRST),
        properties: Properties::from_encoded(&block),
        ..plain
    };
    for (name, version, publish) in [
        ("v311", Version::V311, plain),
        ("v5", Version::V5, plain),
        ("v5_properties", Version::V5, rich),
    ] {
        let mut group = c.benchmark_group(format!("mqtt/publish/{name}"));
        let mut out = Vec::new();
        publish.encode(version, &mut out).unwrap();
        group.bench_function("decode", |b| {
            b.iter(|| {
                let bytes = black_box(out.as_slice());
                let header = FixedHeader::parse(bytes).unwrap().unwrap();
                Publish::decode(header, header.body(bytes).unwrap(), black_box(version)).unwrap()
            });
        });
        group.bench_function("encode", |b| {
            b.iter(|| {
                out.clear();
                black_box(&publish).encode(black_box(version), black_box(&mut out))
            });
        });
        group.bench_function("encode_head", |b| {
            b.iter(|| {
                out.clear();
                black_box(&publish).head().encode(version, 65_536, black_box(&mut out))
            });
        });
    }
}

fn puback(c: &mut Criterion) {
    let mut out = Vec::new();
    let encode = |out: &mut Vec<u8>| {
        out.clear();
        AckKind::PubAck.encode(black_box(PacketId::FIRST), ReasonCode::Success, Version::V5, out);
    };
    c.bench_function("mqtt/puback/encode", |b| b.iter(|| encode(black_box(&mut out))));
    encode(&mut out);
    c.bench_function("mqtt/puback/decode", |b| {
        b.iter(|| Packet::parse(black_box(&out), Version::V5).unwrap());
    });
}

criterion_group!(benches, publish, puback);
criterion_main!(benches);
