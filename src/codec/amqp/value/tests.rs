//! The type system against its limits, and against serde_amqp.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_amqp::Value as PeerValue;

use crate::codec::amqp::tests::{bytes_of, parse, rewrite};
use crate::codec::amqp::{Data, DecodeError, MAX_DEPTH, Message, Writer};

#[test]
fn nesting_stops_at_the_limit() {
    fn nest(writer: &mut Writer<'_>, depth: usize) {
        if depth > 0 {
            writer.list(|inner| nest(inner, depth - 1));
        }
    }
    for (depth, expected) in [(MAX_DEPTH, None), (MAX_DEPTH + 1, Some(DecodeError::TooDeep))] {
        let mut out = Vec::new();
        nest(&mut Writer::new(&mut out), depth);
        assert_eq!(parse(&out).err(), expected);
    }
    assert_eq!(parse(&b"\0\x44".repeat(100_000)), Err(DecodeError::TooDeep));
    assert_eq!(parse(&[0; 100_000]), Err(DecodeError::UnknownDescriptor));
}

#[test]
fn sizes_and_counts_are_not_believed() {
    for (bytes, expected) in [
        (&b"\xb0\xff\xff\xff\xff"[..], DecodeError::Truncated),
        (b"\xd0\0\0\0\x05\xff\xff\xff\xff\x40", DecodeError::Truncated),
        (b"\xf0\0\0\0\x05\xff\xff\xff\xff\x50", DecodeError::Truncated),
        (b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40", DecodeError::TooManyElements),
        (b"\xc0\x03\x01\x40\x40", DecodeError::TrailingBytes),
        (b"\xc1\x02\x01\x40", DecodeError::OddMap),
        (b"\xa1\x01\xff", DecodeError::InvalidText),
        (b"\x73\0\0\xd8\0", DecodeError::OutOfRange),
        (b"\x57\0", DecodeError::UnknownFormat(0x57)),
    ] {
        assert_eq!(parse(bytes), Err(expected));
    }
}

#[test]
fn elements_with_no_bytes_share_one_allowance_for_a_message() {
    let section = b"\0Sv\xc0\x05\x01\xe0\x02\xff\x41";
    assert!(Message::decode(section).is_ok());
    assert_eq!(Message::decode(&section.repeat(100)), Err(DecodeError::TooManyElements));
}

#[test]
fn the_elements_of_an_array_share_its_descriptor() {
    let Data::Array(array) = parse(b"\xe0\x07\x02\0\x53\x09\x50\x01\x02").unwrap().data() else {
        panic!("not an array")
    };
    let last = array.iter().last().unwrap();
    assert_eq!((last.raw(), bytes_of(last).as_slice()), (None, &b"\0\x53\x09\x50\x02"[..]));
    let Data::Described(descriptor, value) = last.data() else { panic!("not described") };
    assert_eq!((descriptor.data(), value.data()), (Data::Ulong(9), Data::Ubyte(2)));
}

fn peer_values() -> impl Strategy<Value = PeerValue> {
    use serde_amqp::described::Described;
    use serde_amqp::descriptor::Descriptor::Code;
    let signed = || prop_oneof![-200..300_i64, any::<i64>()];
    let leaf = prop_oneof![
        Just(PeerValue::Null),
        any::<bool>().prop_map(PeerValue::Bool),
        any::<u8>().prop_map(PeerValue::Ubyte),
        any::<u16>().prop_map(PeerValue::Ushort),
        signed().prop_map(|n| PeerValue::Uint(n as u32)),
        signed().prop_map(|n| PeerValue::Ulong(n as u64)),
        any::<i8>().prop_map(PeerValue::Byte),
        any::<i16>().prop_map(PeerValue::Short),
        signed().prop_map(|n| PeerValue::Int(n as i32)),
        signed().prop_map(PeerValue::Long),
        any::<f32>().prop_map(|n| PeerValue::Float(n.into())),
        any::<f64>().prop_map(|n| PeerValue::Double(n.into())),
        any::<[u8; 4]>().prop_map(|n| PeerValue::Decimal32(n.into())),
        any::<[u8; 8]>().prop_map(|n| PeerValue::Decimal64(n.into())),
        any::<[u8; 16]>().prop_map(|n| PeerValue::Decimal128(n.into())),
        any::<char>().prop_map(PeerValue::Char),
        any::<i64>().prop_map(|n| PeerValue::Timestamp(n.into())),
        any::<[u8; 16]>().prop_map(|n| PeerValue::Uuid(n.into())),
        vec(any::<u8>(), 0..300).prop_map(|bytes| PeerValue::Binary(bytes.into())),
        "[a-zé]{0,300}".prop_map(PeerValue::String),
        "[a-z]{0,9}".prop_map(|name| PeerValue::Symbol(name.into())),
        vec(any::<i32>().prop_map(PeerValue::Int), 0..80).prop_map(|n| PeerValue::Array(n.into())),
    ];
    leaf.prop_recursive(3, 24, 5, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..5).prop_map(PeerValue::List),
            vec((any::<u32>().prop_map(PeerValue::Uint), inner.clone()), 0..5)
                .prop_map(|entries| PeerValue::Map(entries.into_iter().collect())),
            (any::<u64>(), inner).prop_map(|(code, value)| {
                PeerValue::Described(Box::new(Described { descriptor: Code(code), value }))
            }),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5672),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn values_pass_from_serde_amqp_and_back(value in peer_values()) {
        let theirs = serde_amqp::to_vec(&value).unwrap();
        let read = parse(&theirs).unwrap();
        prop_assert_eq!(read.raw(), Some(&theirs[..]));
        let mut ours = Vec::new();
        rewrite(read, &mut Writer::new(&mut ours));
        prop_assert_eq!(serde_amqp::from_slice::<PeerValue>(&ours).unwrap(), value);
    }
}
