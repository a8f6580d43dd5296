//! The cost of decoding and encoding the AMQP frames and sections on a message's path.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use tercet::unstable::codec::amqp::{
    Data, DeliveryState, Descriptor, Disposition, Encode, Flow, FrameBody, FrameHeader, Handle,
    Header, Message, MessageId, Properties, Role, Serial, Transfer, encode_data_head,
    encode_map_section,
};

fn frame(c: &mut Criterion, name: &str, body: impl FrameBody, decode: impl Fn(&[u8])) {
    let mut group = c.benchmark_group(format!("amqp/{name}"));
    let mut out = Vec::new();
    body.encode_frame(0, &mut out);
    group.bench_function("decode", |b| {
        b.iter(|| {
            let bytes = black_box(out.as_slice());
            decode(FrameHeader::parse(bytes).unwrap().unwrap().body(bytes).unwrap());
        });
    });
    group.bench_function("encode", |b| {
        b.iter(|| {
            out.clear();
            black_box(&body).encode_frame(0, black_box(&mut out));
        });
    });
}

fn frames(c: &mut Criterion) {
    let id = Serial(100_000);
    let transfer = Transfer {
        delivery_id: Some(id),
        delivery_tag: Some(&[1; 4]),
        message_format: Some(Transfer::STANDARD_FORMAT),
        settled: Some(false),
        ..Transfer::default()
    };
    let flow = Flow {
        next_incoming_id: Some(id),
        incoming_window: 2048,
        handle: Some(Handle(1)),
        delivery_count: Some(id),
        link_credit: Some(1000),
        ..Flow::default()
    };
    let disposition = Disposition {
        role: Role::Receiver,
        first: id,
        settled: true,
        state: Some(DeliveryState::ACCEPTED),
        ..Disposition::default()
    };
    frame(c, "transfer", transfer, |body| _ = black_box(&Transfer::decode(body).unwrap()));
    frame(c, "flow", flow, |body| _ = black_box(&Flow::decode(body).unwrap()));
    frame(c, "disposition", disposition, |body| _ = black_box(&Disposition::decode(body).unwrap()));
}

fn encode_message(payload: &[u8], out: &mut Vec<u8>) {
    out.clear();
    Header { durable: true, ..Header::default() }.encode(out);
    Properties {
        message_id: Some(MessageId::Ulong(100_000)),
        to: Some("/topics/sensors/us/california/temperature"),
        ..Properties::default()
    }
    .encode(out);
    encode_map_section(Descriptor::ApplicationProperties, out, |map| {
        map.entry("unit", "C").entry("floor", 3_i32);
    });
    encode_data_head(payload.len(), out);
    out.extend_from_slice(payload);
}

fn messages(c: &mut Criterion) {
    let mut group = c.benchmark_group("amqp/message");
    let (mut bytes, mut out) = (Vec::new(), Vec::new());
    encode_message(&[7; 64], &mut bytes);
    group.bench_function("decode", |b| b.iter(|| Message::decode(black_box(&bytes)).unwrap()));
    group.bench_function("encode", |b| {
        b.iter(|| encode_message(black_box(&[7; 64]), black_box(&mut out)));
    });
    let message = Message::decode(&bytes).unwrap();
    group.bench_function("annotate", |b| {
        b.iter(|| {
            out.clear();
            let extra = [("x-opt-offset", Data::Long(100_000))];
            black_box(&message).encode_head(None, &extra, black_box(&mut out));
        });
    });
}

criterion_group!(benches, frames, messages);
criterion_main!(benches);
