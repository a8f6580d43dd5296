//! Metadata and CreateTopics.

use super::client::create_topics_request::CreatableReplicaAssignment;
use super::client::*;

fn names(client: &mut Client) -> Vec<String> {
    let all = client.call(12, &MetadataRequest::default().with_topics(None)).topics;
    all.into_iter().map(|topic| topic.name.unwrap().to_string()).collect()
}

#[test]
fn the_advertised_address_is_the_one_reached_unless_it_is_set() {
    let advertised = |server: &Server| {
        let broker = server.client().call(12, &metadata(&[])).brokers.remove(0);
        format!("{}:{}", broker.host, broker.port)
    };
    let server = Server::start();
    assert_eq!(advertised(&server), server.address().to_string());
    let server = Server::with(|config| config.kafka_advertised = "mq.example:19".parse().ok());
    assert_eq!(advertised(&server), "mq.example:19");
}

#[test]
fn metadata_creates_a_topic_only_if_it_is_allowed_to() {
    let server = Server::start();
    let mut client = server.client();
    let unknown = client.call(12, &metadata(&["a"]).with_allow_auto_topic_creation(false));
    assert_eq!(unknown.topics[0].error_code, ResponseError::UnknownTopicOrPartition.code());

    let topics = client.call(12, &metadata(&["b", "no good", "b"])).topics;
    let found: Vec<_> = topics.iter().map(|t| (t.error_code, t.partitions.len())).collect();
    assert_eq!(found, [(0, 1), (ResponseError::InvalidTopicException.code(), 0)]);
    assert_eq!(names(&mut client), ["b"]);
    assert_eq!(client.call(0, &metadata(&[])).topics.len(), 1);
    assert_eq!(client.call(1, &metadata(&[])).topics.len(), 0);
}

#[test]
fn clients_that_race_to_create_a_topic_all_get_the_same_one() {
    let server = Server::start();
    let mut clients: Vec<_> = (0..8).map(|_| server.client()).collect();
    for client in &mut clients {
        client.send(12, &metadata(&["raced"]));
    }
    let ids: Vec<_> = (clients.iter_mut())
        .map(|client| client.receive::<MetadataRequest>(12, 1).topics[0].topic_id)
        .collect();
    assert!(ids.iter().all(|id| *id == ids[0] && !id.is_nil()));
}

#[test]
fn a_topic_is_found_by_its_id() {
    let server = Server::start();
    let mut client = server.client();
    let id = client.create(topic("t", 1, &[])).topic_id;
    let mut request = metadata(&["", ""]);
    let wanted = request.topics.as_mut().unwrap();
    (wanted[0].topic_id, wanted[1].name) = (id, None);
    let topics = client.call(12, &request).topics;
    assert_eq!(topics[0].name, Some(text("t").into()));
    assert_eq!(topics[1].error_code, ResponseError::UnknownTopicId.code());
}

#[test]
fn a_created_topic_has_its_configs_and_the_defaults() {
    let server = Server::start();
    let configs = [("cleanup.policy", "compact,delete"), ("mq.filters", "sensors/#")];
    let created = server.client().create(topic("t", -1, &configs).with_replication_factor(3));
    assert_eq!((created.error_code, created.num_partitions, created.replication_factor), (0, 1, 1));
    let described = created.configs.unwrap();
    for (name, value) in configs.into_iter().chain([("retention.ms", "604800000")]) {
        let config = described.iter().find(|config| config.name == text(name)).unwrap();
        assert_eq!(config.value, Some(text(value)));
    }
}

#[test]
fn each_fault_in_a_new_topic_has_its_own_code() {
    let (_server, mut client) = with_topic(1);
    let assigned = |indexes: [i32; 2]| {
        let on_one = CreatableReplicaAssignment::default().with_broker_ids(vec![BrokerId(0)]);
        let assignments = indexes.map(|index| on_one.clone().with_partition_index(index));
        topic("u", -1, &[]).with_assignments(assignments.into())
    };
    for (topic, error) in [
        (topic("t", 1, &[]), ResponseError::TopicAlreadyExists),
        (topic("a/b", 1, &[]), ResponseError::InvalidTopicException),
        (topic("u", 0, &[]), ResponseError::InvalidPartitions),
        (topic("u", i32::MAX, &[]), ResponseError::InvalidPartitions),
        (topic("u", 1, &[]).with_replication_factor(0), ResponseError::InvalidReplicationFactor),
        (topic("u", 1, &[("mq.filters", "a/#/b")]), ResponseError::InvalidConfig),
        (assigned([0, 2]), ResponseError::InvalidReplicaAssignment),
    ] {
        assert_eq!(client.create(topic).error_code, error.code(), "{error}");
    }
    let unknown = client.create(topic("u", 1, &[("colour", "red")]));
    assert!(unknown.error_message.unwrap().contains("colour"));
    assert_eq!(client.create(assigned([1, 0])).num_partitions, 2);
}

#[test]
fn neither_a_validation_nor_a_topic_named_twice_creates_anything() {
    let server = Server::start();
    let mut client = server.client();
    let request = CreateTopicsRequest::default().with_topics(vec![topic("t", 3, &[])]);
    let checked = client.call(7, &request.with_validate_only(true)).topics.remove(0);
    assert_eq!((checked.error_code, checked.num_partitions), (0, 3));
    let twice = CreateTopicsRequest::default().with_topics(vec![topic("t", 1, &[]); 2]);
    assert_eq!(client.call(7, &twice).topics[0].error_code, ResponseError::InvalidRequest.code());
    assert!(names(&mut client).is_empty());
}
