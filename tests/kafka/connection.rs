//! Versions, framing, and the order of requests.

use std::io::Write;

use super::client::*;
use super::group_versions::groups_work;
use super::versions;

fn advertised(response: &ApiVersionsResponse, key: ApiKey) -> std::ops::RangeInclusive<i16> {
    let api = response.api_keys.iter().find(|api| api.api_key == key as i16).unwrap();
    api.min_version..=api.max_version
}

#[test]
fn a_newer_api_versions_gets_version_zero_with_the_supported_range() {
    let server = Server::start();
    let mut client = server.client();
    let mut request = frame(7, 4, &ApiVersionsRequest::default());
    request[6..8].copy_from_slice(&99i16.to_be_bytes());
    client.stream.write_all(&request).unwrap();
    let refusal = client.receive::<ApiVersionsRequest>(0, 7);
    assert_eq!(refusal.error_code, ResponseError::UnsupportedVersion.code());
    assert_eq!(advertised(&refusal, ApiKey::ApiVersions), 0..=4);

    let versions = client.call(4, &ApiVersionsRequest::default());
    assert_eq!(advertised(&versions, ApiKey::Produce), 0..=11);
    assert_eq!(advertised(&versions, ApiKey::FindCoordinator), 0..=4);
}

#[test]
fn every_advertised_version_works() {
    let (server, mut client) = with_topic(1);
    let id = client.call(12, &metadata(&["t"])).topics[0].topic_id;
    client.produce(0, batch(&["first"]));
    for api in client.call(0, &ApiVersionsRequest::default()).api_keys {
        let key = ApiKey::try_from(api.api_key).unwrap();
        for version in api.min_version..=api.max_version {
            let works = match key {
                ApiKey::ApiVersions => {
                    client.call(version, &ApiVersionsRequest::default()).error_code == 0
                }
                ApiKey::Produce if version < 3 => continue,
                ApiKey::Produce => {
                    outcomes(&client.call(version, &produce([(0, batch(&["more"]))])))[0].0 == 0
                }
                ApiKey::Fetch => {
                    let mut request = fetch([(0, 0)]);
                    request.topics[0].topic_id = id;
                    values(&client.call(version, &request).responses[0].partitions[0])[0] == "first"
                }
                ApiKey::ListOffsets => {
                    client.call(version, &list_offsets(LATEST)).topics[0].partitions[0].offset > 0
                }
                ApiKey::Metadata => {
                    client.call(version, &metadata(&["t"])).topics[0].partitions.len() == 1
                }
                ApiKey::FindCoordinator => {
                    let keys = if version < 4 { vec![] } else { vec![text("group")] };
                    let request = FindCoordinatorRequest::default().with_coordinator_keys(keys);
                    let found = client.call(version, &request);
                    let port = found.coordinators.first().map_or(found.port, |one| one.port);
                    port == i32::from(server.address().port())
                }
                ApiKey::CreateTopics => {
                    let topics = vec![topic(&format!("v{version}"), 1, &[])];
                    let request = CreateTopicsRequest::default().with_topics(topics);
                    client.call(version, &request).topics[0].error_code == 0
                }
                ApiKey::InitProducerId => {
                    let request = InitProducerIdRequest::default().with_transactional_id(None);
                    client.call(version, &request).producer_id.0 >= 0
                        && versions::transactions_work(&mut client, key, version) == Some(true)
                }
                other => versions::administration_works(&mut client, other, version)
                    .or_else(|| versions::transactions_work(&mut client, other, version))
                    .or_else(|| groups_work(&mut client.stream, other, version))
                    .unwrap_or_else(|| panic!("{other:?} is advertised and not tested")),
            };
            assert!(works, "{key:?} version {version}");
        }
    }
}

#[test]
fn pipelined_requests_are_carried_out_and_answered_in_order() {
    let (_server, mut client) = with_topic(4);
    let slow = fetch([(0, 0)]).with_max_wait_ms(100);
    let mut bytes = frame(0, FETCH, &slow);
    for id in 1..=200 {
        bytes.extend(frame(id, PRODUCE, &produce([(id % 4, batch(&[&id.to_string()]))])));
    }
    bytes.extend(frame(201, 7, &list_offsets(LATEST)));
    client.stream.write_all(&bytes).unwrap();

    let fetched = client.receive::<FetchRequest>(FETCH, 0);
    assert!(values(&fetched.responses[0].partitions[0]).is_empty());
    for id in 1..=200 {
        let response = client.receive::<ProduceRequest>(PRODUCE, id);
        assert_eq!(outcomes(&response), [(0, i64::from(id - 1) / 4)]);
    }
    assert_eq!(client.receive::<ListOffsetsRequest>(7, 201).topics[0].partitions[0].offset, 50);
}

#[test]
fn a_request_may_come_one_byte_at_a_time() {
    let server = Server::start();
    let mut client = server.client();
    for byte in frame(1, 12, &metadata(&[])) {
        client.stream.write_all(&[byte]).unwrap();
    }
    assert_eq!(client.receive::<MetadataRequest>(12, 1).brokers.len(), 1);
}

#[test]
fn a_bad_frame_ends_its_own_connection_and_no_other() {
    let (server, mut bystander) = with_topic(1);
    let edited = |at: usize, bytes: &[u8]| {
        let mut frame = frame(1, 1, &metadata(&["t"]));
        frame[at..at + bytes.len()].copy_from_slice(bytes);
        frame
    };
    let cases = [
        ("a negative length", edited(0, &(-1i32).to_be_bytes())),
        ("an oversize frame", edited(0, &(101i32 << 20).to_be_bytes())),
        ("a large first frame of no known API", vec![0, 0x10, 0, 0, 0x7f, 0x7f]),
        ("another protocol", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("a cut header", vec![0, 0, 0, 4, 0, 3, 0, 1]),
        ("an unknown API", edited(4, &999i16.to_be_bytes())),
        ("an unserved version", edited(6, &13i16.to_be_bytes())),
        ("an old Produce", edited(4, &[0, 0, 0, 2])),
        ("a count beyond the frame", edited(18, &i32::MAX.to_be_bytes())),
    ];
    for (offset, (case, bytes)) in cases.into_iter().enumerate() {
        let mut client = server.client();
        client.stream.write_all(&bytes).unwrap();
        assert!(client.is_closed(), "{case}");
        assert_eq!(bystander.produce(0, batch(&[case])), (0, offset as i64));
    }
}

#[test]
fn a_first_request_may_be_larger_than_a_greeting() {
    let (server, _) = with_topic(1);
    assert_eq!(server.client().produce(0, batch(&[&"x".repeat(1 << 20)])), (0, 0));
}

#[test]
fn a_client_that_asks_for_more_than_it_reads_is_kept_waiting_and_not_closed() {
    let (server, mut client) = with_topic(1);
    for _ in 0..5 {
        client.produce(0, batch(&[&"x".repeat(9 << 20)]));
    }
    let mut request = fetch([(0, 0)]);
    request.topics[0].partitions[0].partition_max_bytes = i32::MAX;
    let ids: Vec<_> = (0..12).map(|_| client.send(FETCH, &request)).collect();
    assert_eq!(server.client().locate(LATEST).0, 5);
    for id in ids {
        let response = client.receive::<FetchRequest>(FETCH, id);
        assert!(response.responses[0].partitions[0].records.as_ref().unwrap().len() > 9 << 20);
    }
}
