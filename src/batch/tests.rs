use std::io::Write;

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;
use kafka_protocol::records as reference;
use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::edit::{put, update_checksum};
use super::header::at;
use super::*;

const LIMIT: usize = 1 << 20;
const BASE: Offset = Offset(100);
const PRODUCER: Producer = Producer { id: 7, epoch: 3, base_sequence: 40 };
const CODECS: [Compression; 4] =
    [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

/// A record that owns its bytes.
#[derive(Clone, Debug, PartialEq)]
struct Owned {
    timestamp: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

fn at_time(timestamp: i64) -> Owned {
    let headers = vec![(b"h".to_vec(), Some(b"1".to_vec())), (b"h".to_vec(), None)];
    Owned { timestamp, key: Some(b"key".to_vec()), value: Some(b"value".to_vec()), headers }
}

fn sample() -> Vec<Owned> {
    [20, 50, 10, 30].map(at_time).to_vec()
}

fn build(records: &[Owned], codec: Compression) -> Vec<u8> {
    let mut out = Vec::new();
    let mut builder = BatchBuilder::begin(&mut out).with_producer(PRODUCER).with_compression(codec);
    for Owned { timestamp, key, value, headers } in records {
        let headers = headers.iter().map(|(name, value)| (name.as_slice(), value.as_deref()));
        builder.push(&mut out, *timestamp, key.as_deref(), value.as_deref(), headers);
    }
    builder.finish(&mut out, BASE);
    out
}

fn read(bytes: &[u8]) -> Vec<(Offset, Owned)> {
    let batch = Batch::parse(bytes).unwrap();
    batch.verify_checksum().unwrap();
    let own = |record: Record<'_>| Owned {
        timestamp: record.timestamp,
        key: record.key.map(Vec::from),
        value: record.value.map(Vec::from),
        headers: record
            .headers()
            .map(|(name, value)| (name.into(), value.map(Vec::from)))
            .collect(),
    };
    let mut scratch = Vec::new();
    let records = batch.records(&mut scratch, LIMIT).unwrap();
    records.map(Result::unwrap).map(|record| (record.offset, own(record))).collect()
}

fn numbered(records: &[Owned]) -> Vec<(Offset, Owned)> {
    (0..).map(|delta| BASE + delta).zip(records.iter().cloned()).collect()
}

fn check(bytes: &[u8]) -> Result<Summary, BatchError> {
    validate(&Batch::parse(bytes)?, &mut Vec::new(), LIMIT)
}

/// The sample with one header field overwritten and a checksum that matches.
fn with_field<const N: usize>(at: usize, field: [u8; N]) -> Vec<u8> {
    let mut bytes = build(&sample(), Compression::None);
    put(&mut bytes, at, field);
    update_checksum(&mut bytes);
    bytes
}

/// The header of `batch` over other stored records, with a length and checksum that match.
fn with_body(batch: &[u8], body: &[u8]) -> Vec<u8> {
    let mut bytes = [&batch[..HEADER_LEN], body].concat();
    let length = (bytes.len() - at::LEADER_EPOCH) as i32;
    put(&mut bytes, at::LENGTH, length.to_be_bytes());
    update_checksum(&mut bytes);
    bytes
}

fn to_reference(records: &[Owned]) -> Vec<reference::Record> {
    let header = |(name, value): (Vec<u8>, Option<Vec<u8>>)| {
        (StrBytes::from_utf8(name.into()).unwrap(), value.map(Bytes::from))
    };
    let convert = |(offset, record): (Offset, Owned)| reference::Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: PRODUCER.id,
        producer_epoch: PRODUCER.epoch,
        timestamp_type: reference::TimestampType::Creation,
        offset: offset.0,
        sequence: PRODUCER.base_sequence + (offset - BASE) as i32,
        timestamp: record.timestamp,
        key: record.key.map(Bytes::from),
        value: record.value.map(Bytes::from),
        headers: record.headers.into_iter().map(header).collect(),
    };
    numbered(records).into_iter().map(convert).collect()
}

/// Header names are unique and timestamps close together, as the reference needs them.
fn any_records() -> impl Strategy<Value = Vec<Owned>> {
    let bytes = |max| option::of(vec(any::<u8>(), 0..max));
    let headers = btree_map(vec(b'a'..=b'z', 0..6), bytes(8), 0..3);
    let record = (0..1i64 << 30, bytes(8), bytes(200), headers).prop_map(
        |(timestamp, key, value, headers)| Owned {
            timestamp,
            key,
            value,
            headers: headers.into_iter().collect(),
        },
    );
    vec(record, 1..8)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn another_implementation_reads_what_we_build(records in any_records()) {
        let mut bytes = Bytes::from(build(&records, Compression::None));
        let decoded = reference::RecordBatchDecoder::decode(&mut bytes).unwrap();
        prop_assert_eq!(decoded.records, to_reference(&records));
    }

    #[test]
    fn we_read_what_another_implementation_builds(records in any_records()) {
        let options =
            reference::RecordEncodeOptions { version: 2, compression: reference::Compression::None };
        let mut bytes = bytes::BytesMut::new();
        reference::RecordBatchEncoder::encode(&mut bytes, &to_reference(&records), &options).unwrap();
        prop_assert_eq!(read(&bytes), numbered(&records));
        prop_assert_eq!(check(&bytes), Ok(Summary {
            max_timestamp: records.iter().map(|record| record.timestamp).max().unwrap(),
            has_null_key: records.iter().any(|record| record.key.is_none()),
        }));
    }

    #[test]
    fn no_damage_behind_a_good_checksum_panics(
        codec in select(&Compression::ALL[..]),
        damage in vec((any::<Index>(), any::<u8>()), 1..4),
    ) {
        let mut bytes = build(&sample(), codec);
        for (index, byte) in damage {
            *index.get_mut(&mut bytes) = byte;
        }
        if Batch::parse(&bytes).is_ok() {
            update_checksum(&mut bytes);
            let batch = Batch::parse(&bytes).unwrap();
            let kept = retain(&batch, &mut Vec::new(), LIMIT, &mut Vec::new(), |_| false);
            prop_assert!(check(&bytes).is_err() || kept == Ok(0));
        }
    }
}

#[test]
fn every_codec_gives_back_the_records() {
    let mut records = sample();
    records[1].value = Some((0..200_000u32).map(|n| (n % 251) as u8).collect());
    records[2].timestamp = i64::MIN;
    records[3].timestamp = i64::MAX;
    for codec in Compression::ALL {
        let bytes = build(&records, codec);
        assert_eq!(Batch::parse(&bytes).unwrap().compression(), codec);
        assert_eq!(read(&bytes), numbered(&records), "{codec}");
    }
}

#[test]
fn the_header_is_read_without_its_records() {
    let bytes = build(&sample(), Compression::None);
    let header = BatchHeader::parse(&bytes[..HEADER_LEN]).unwrap();
    assert_eq!((header.base_offset(), header.next_offset()), (BASE, BASE + 4));
    assert_eq!((header.base_timestamp(), header.max_timestamp()), (20, 50));
    assert_eq!((header.producer(), header.last_sequence()), (Some(PRODUCER), 43));
    assert_eq!((header.total_len(), header.record_count()), (bytes.len(), 4));
}

#[test]
fn sequence_numbers_wrap_to_zero() {
    let bytes = with_field(at::BASE_SEQUENCE, (i32::MAX - 1).to_be_bytes());
    assert_eq!(BatchHeader::parse(&bytes).unwrap().last_sequence(), 1);
}

#[test]
fn a_partial_batch_ends_the_batches() {
    let one = build(&sample(), Compression::None);
    for cut in 1..one.len() {
        let bytes = [&one, &one[..cut]].concat();
        let found: Vec<_> = batches(&bytes).map(|batch| batch.map(|batch| batch.bytes())).collect();
        assert_eq!(found, [Ok(&one[..]), Err(BatchError::Truncated)]);
    }
}

#[test]
fn each_fault_in_a_header_has_its_own_error() {
    let unparsed = |at: usize, byte: u8| {
        let mut bytes = build(&sample(), Compression::None);
        bytes[at] = byte;
        bytes
    };
    let cases = [
        (unparsed(at::MAGIC, 1)[..30].to_vec(), BatchError::OldMagic(1)),
        (unparsed(at::MAGIC, 3), BatchError::UnknownMagic(3)),
        (unparsed(at::LENGTH + 3, 48), BatchError::BadLength(48)),
        (unparsed(at::ATTRIBUTES + 1, 5), BatchError::UnknownCodec(5)),
        (with_field(at::RECORD_COUNT, 3i32.to_be_bytes()), BatchError::CountMismatch),
        (with_field(at::RECORD_COUNT, i32::MAX.to_be_bytes()), BatchError::CountMismatch),
        (with_field(at::RECORD_COUNT, (-1i32).to_be_bytes()), BatchError::CountMismatch),
        (with_field(at::LAST_OFFSET_DELTA, 9i32.to_be_bytes()), BatchError::BadOffsetDeltas),
        (with_field(at::ATTRIBUTES, [0, 0x20]), BatchError::ControlFromClient),
        (with_field(at::ATTRIBUTES, [0, 0x08]), BatchError::LogAppendTimeFromClient),
        (with_field(at::BASE_SEQUENCE, (-1i32).to_be_bytes()), BatchError::BadProducer),
        (build(&[], Compression::None), BatchError::Empty),
    ];
    for (bytes, error) in cases {
        assert_eq!(check(&bytes), Err(error));
    }
    assert!(matches!(check(&unparsed(HEADER_LEN + 6, 0)), Err(BatchError::BadChecksum { .. })));
}

#[test]
fn a_record_must_be_consecutive_and_fill_its_length() {
    let batch = build(&[at_time(0)], Compression::None);
    let record = |offset_delta| {
        let mut record = Vec::new();
        encode_record(&mut record, offset_delta, 0, None, None, []);
        record
    };
    assert!(check(&with_body(&batch, &record(0))).is_ok());
    assert_eq!(check(&with_body(&batch, &record(1))), Err(BatchError::BadOffsetDeltas));

    let mut padded = [record(0), vec![0]].concat();
    padded[0] += 2;
    assert_eq!(check(&with_body(&batch, &padded)), Err(BatchError::MalformedRecord));
    assert_eq!(check(&with_body(&batch, &[0xff; 12])), Err(BatchError::MalformedRecord));
}

#[test]
fn raw_snappy_is_read() {
    let plain = build(&sample(), Compression::None);
    let raw = snap::raw::Encoder::new().compress_vec(&plain[HEADER_LEN..]).unwrap();
    let bytes = with_body(&build(&sample(), Compression::Snappy), &raw);
    assert_eq!(read(&bytes), numbered(&sample()));
}

#[test]
fn lz4_with_every_optional_field_is_read() {
    let plain = &build(&sample(), Compression::None)[HEADER_LEN..];
    let frame = lz4_flex::frame::FrameInfo::new()
        .block_checksums(true)
        .content_checksum(true)
        .content_size(Some(plain.len() as u64));
    let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(plain).unwrap();
    let bytes = with_body(&build(&sample(), Compression::Lz4), &encoder.finish().unwrap());
    assert_eq!(read(&bytes), numbered(&sample()));
}

#[test]
fn compressed_records_that_are_cut_short_or_padded_are_refused() {
    for codec in CODECS {
        let batch = build(&sample(), codec);
        let body = &batch[HEADER_LEN..];
        for cut in 0..body.len() {
            assert!(check(&with_body(&batch, &body[..cut])).is_err(), "{codec} cut at {cut}");
        }
        let padded = with_body(&batch, &[body, &[0]].concat());
        assert_eq!(check(&padded), Err(BatchError::BadCompression(codec)));
    }
}

#[test]
fn inflating_stops_at_the_limit_within_that_much_memory() {
    let records = [Owned { value: Some(vec![0; 300_000]), ..at_time(0) }];
    let plain_len = build(&records, Compression::None).len() - HEADER_LEN;
    for codec in CODECS {
        let bytes = build(&records, codec);
        let batch = Batch::parse(&bytes).unwrap();
        assert!(validate(&batch, &mut Vec::new(), plain_len).is_ok(), "{codec}");
        for limit in [0, 70_000, plain_len - 1] {
            let mut scratch = Vec::new();
            let result = validate(&batch, &mut scratch, limit);
            assert_eq!(result, Err(BatchError::InflatesPastLimit { limit }), "{codec}");
            assert!(scratch.capacity() <= limit + 1, "{codec} took {}", scratch.capacity());
        }
    }
}

#[test]
fn a_size_that_snappy_only_claims_takes_no_memory() {
    let bytes = with_body(&build(&sample(), Compression::Snappy), &[0xff, 0xff, 0x3f, 0]);
    let mut scratch = Vec::new();
    assert!(validate(&Batch::parse(&bytes).unwrap(), &mut scratch, LIMIT).is_err());
    assert_eq!(scratch.capacity(), 0);
}

#[test]
fn edits_keep_the_checksum_right_and_the_next_batch_untouched() {
    let next = build(&sample(), Compression::None);
    let mut bytes =
        [with_field(at::MAX_TIMESTAMP, NO_TIMESTAMP.to_be_bytes()), next.clone()].concat();
    let summary = check(&bytes).unwrap();
    set_max_timestamp(&mut bytes, summary.max_timestamp);
    assert_eq!(bytes, next.repeat(2));

    set_log_append_time(&mut bytes, 999);
    set_base_offset(&mut bytes, Offset(5));
    set_leader_epoch(&mut bytes, 2);
    let expected: Vec<_> = (5..9).map(|offset| (Offset(offset), at_time(999))).collect();
    assert_eq!(read(&bytes), expected);
    assert_eq!(Batch::parse(&bytes).unwrap().leader_epoch(), 2);
    assert!(bytes.ends_with(&next));
}

#[test]
fn retain_keeps_the_offsets_producer_and_codec() {
    for codec in Compression::ALL {
        let bytes = build(&sample(), codec);
        let mut out = b"earlier".to_vec();
        let keep = |record: &Record<'_>| record.timestamp <= 20;
        let kept = retain(&Batch::parse(&bytes).unwrap(), &mut Vec::new(), LIMIT, &mut out, keep);
        assert_eq!(kept, Ok(2));

        let out = out.strip_prefix(b"earlier").unwrap();
        assert_eq!(read(out), [(BASE, at_time(20)), (BASE + 2, at_time(10))]);
        let sparse = Batch::parse(out).unwrap();
        assert_eq!((sparse.next_offset(), sparse.max_timestamp()), (BASE + 4, 20));
        assert_eq!((sparse.producer(), sparse.compression()), (Some(PRODUCER), codec));
    }
}

#[test]
fn retain_copies_a_whole_batch_and_leaves_the_header_of_an_empty_one() {
    let bytes = build(&sample(), Compression::Zstd);
    let batch = Batch::parse(&bytes).unwrap();
    let (mut all, mut none) = (Vec::new(), Vec::new());
    assert_eq!(retain(&batch, &mut Vec::new(), LIMIT, &mut all, |_| true), Ok(4));
    assert_eq!(all, bytes);

    assert_eq!(retain(&batch, &mut Vec::new(), LIMIT, &mut none, |_| false), Ok(0));
    assert_eq!((none.len(), read(&none)), (HEADER_LEN, vec![]));
    assert_eq!(Batch::parse(&none).unwrap().last_sequence(), batch.last_sequence());
}

#[test]
fn retain_writes_nothing_for_a_damaged_batch() {
    let mut flipped = build(&sample(), Compression::None);
    flipped[HEADER_LEN + 6] ^= 1;
    for bytes in [flipped, with_field(at::RECORD_COUNT, 5i32.to_be_bytes())] {
        let (batch, mut out) = (Batch::parse(&bytes).unwrap(), Vec::new());
        assert!(retain(&batch, &mut Vec::new(), LIMIT, &mut out, |_| true).is_err());
        assert!(out.is_empty());
    }
}

#[test]
fn murmur2_gives_the_values_in_the_java_clients_tests() {
    let cases: [(&[u8], i32); 6] = [
        (b"21", -973_932_308),
        (b"foobar", -790_332_482),
        (b"a-little-bit-long-string", -985_981_536),
        (b"a-little-bit-longer-string", -1_486_304_829),
        (b"lkjh234lh9fiuh90y23oiuhsafujhadof229phr9h19h89h8", -58_897_971),
        (b"abc", 479_470_107),
    ];
    for (key, hash) in cases {
        assert_eq!(murmur2(key), hash);
    }
    // Java clears the sign bit; the absolute value would give 308.
    assert_eq!(partition_for_key(b"21", 1000), 340);
}
