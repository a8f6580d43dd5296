//! Fetch: its waits, its limits and its errors.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::client::*;

#[test]
fn a_fetch_at_the_end_waits_its_time_and_returns_empty_records() {
    let (_server, mut client) = with_topic(1);
    client.produce(0, batch(&["a", "b"]));
    let start = Instant::now();
    let request = fetch([(0, 2)]).with_max_wait_ms(200).with_isolation_level(1);
    let response = client.call(FETCH, &request.with_session_epoch(0));
    assert!(start.elapsed() >= Duration::from_millis(190));
    assert_eq!(response.session_id, 0);
    let fetched = &response.responses[0].partitions[0];
    assert!(values(fetched).is_empty());
    assert_eq!((fetched.high_watermark, fetched.last_stable_offset), (2, 2));
}

#[test]
fn a_waiting_fetch_wakes_for_any_of_its_partitions() {
    let (server, mut consumer) = with_topic(40);
    let mut producer = server.client();
    for grown in 0..40 {
        let ends = (0..40).map(|partition| (partition, i64::from(partition < grown)));
        let id = consumer.send(FETCH, &fetch(ends).with_max_wait_ms(FOREVER_MS));
        producer.produce(grown, batch(&["new"]));
        let response = consumer.receive::<FetchRequest>(FETCH, id);
        assert_eq!(values(&response.responses[0].partitions[grown as usize]), ["new"]);
    }
}

#[test]
fn a_fetch_waits_until_it_has_min_bytes() {
    let (server, mut consumer) = with_topic(2);
    let (mut producer, value) = (server.client(), "x".repeat(1000));
    let request = fetch([(0, 0), (1, 0)]).with_max_wait_ms(FOREVER_MS).with_min_bytes(3000);
    let id = consumer.send(FETCH, &request);
    for partition in [0, 1, 0] {
        producer.produce(partition, batch(&[&value]));
    }
    let response = consumer.receive::<FetchRequest>(FETCH, id);
    let counts: Vec<_> = response.responses[0].partitions.iter().map(|p| values(p).len()).collect();
    assert_eq!(counts, [2, 1]);
}

#[test]
fn a_client_that_leaves_in_the_middle_of_a_wait_harms_nobody() {
    let (server, mut client) = with_topic(2);
    server.client().send(FETCH, &fetch([(0, 0), (1, 0)]).with_max_wait_ms(FOREVER_MS));
    for partition in 0..2 {
        client.produce(partition, batch(&["after"]));
        assert_eq!(server.client().read(partition), ["after"]);
    }
}

#[test]
fn the_first_batch_is_returned_however_small_the_limits() {
    let (_server, mut client) = with_topic(2);
    for partition in [0, 0, 1] {
        client.produce(partition, batch(&["large enough"]));
    }
    let mut request = fetch([(0, 0), (1, 0)]).with_max_bytes(0);
    request.topics[0].partitions[0].partition_max_bytes = 0;
    let fetched = client.fetch(&request);
    assert_eq!([values(&fetched[0]).len(), values(&fetched[1]).len()], [1, 0]);
    assert_eq!(fetched[1].high_watermark, 1);
}

#[test]
fn full_responses_keep_to_max_bytes_and_give_every_partition_its_turn() {
    const PARTITIONS: i32 = 300;
    let (_server, mut client) = with_topic(PARTITIONS);
    let one = batch(&[&"x".repeat(1000)]);
    client.call(PRODUCE, &produce((0..PARTITIONS).map(|partition| (partition, one.clone()))));
    let request = fetch((0..PARTITIONS).map(|partition| (partition, 0)));
    let request = request.with_max_bytes(one.len() as i32 * 30 + 500);
    let mut served = BTreeSet::new();
    for _ in 0..10 {
        let fetched = client.fetch(&request);
        assert!(fetched.iter().all(|partition| partition.high_watermark == 1));
        let with_records: Vec<_> = fetched.iter().filter(|p| !values(p).is_empty()).collect();
        assert_eq!(with_records.len(), 30);
        served.extend(with_records.iter().map(|partition| partition.partition_index));
    }
    assert_eq!(served.len(), PARTITIONS as usize);
}

#[test]
fn an_error_is_answered_at_once_for_its_own_partition() {
    let (_server, mut client) = with_topic(3);
    let mut request = fetch([(0, 0), (1, 1), (2, 0), (3, 0)]).with_max_wait_ms(FOREVER_MS);
    request.topics[0].partitions[2].current_leader_epoch = 9;
    let errors: Vec<_> =
        client.fetch(&request).iter().map(|p| ResponseError::try_from_code(p.error_code)).collect();
    let expected = [
        None,
        Some(ResponseError::OffsetOutOfRange),
        Some(ResponseError::UnknownLeaderEpoch),
        Some(ResponseError::UnknownTopicOrPartition),
    ];
    assert_eq!(errors, expected);

    let by_unknown_id = client.call(16, &request).responses[0].partitions[0].error_code;
    assert_eq!(by_unknown_id, ResponseError::UnknownTopicId.code());
    let incremental = client.call(FETCH, &request.with_session_id(5).with_session_epoch(1));
    assert_eq!(incremental.error_code, ResponseError::FetchSessionIdNotFound.code());
}
