"""What a Kafka application expects of a broker, asked through confluent-kafka."""

import time

import pytest
from confluent_kafka import OFFSET_END, KafkaError, KafkaException

from clients import Message
from clients.kafka import KafkaConsumer, KafkaProducer, create_topic, partition_counts
from clients.kafka_wire import stored_batches
from clients.mqtt import MqttClient

# Long enough that only a flush sends a batch.
ONE_BATCH = {"linger.ms": 10_000}


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_a_batch_is_stored_in_its_codec_and_read_over_kafka_and_mqtt(broker, own, codec):
    create_topic(broker.kafka, "logs", 1, {})
    subscriber = own(MqttClient(broker.mqtt))
    subscriber.subscribe("logs")
    # librdkafka sends a batch plain if compressing does not shrink it.
    values = [f"line {n} ".encode() * 100 for n in range(50)]
    producer = own(KafkaProducer(broker.kafka, "logs", {"compression.type": codec, **ONE_BATCH}))
    producer.produce({"value": value} for value in values)

    assert {batch.codec for batch in stored_batches(broker.kafka, "logs")} == {codec}
    for reader in (own(KafkaConsumer(broker.kafka, "logs")), subscriber):
        assert [reader.receive().payload for _ in values] == values


def test_producing_creates_a_stream_with_a_home_topic(broker, own):
    subscriber = own(MqttClient(broker.mqtt))
    subscriber.subscribe("orders/eu")
    own(KafkaProducer(broker.kafka, "orders.eu")).produce([{"value": b"from kafka"}])
    assert partition_counts(broker.kafka) == {"orders.eu": 1}
    assert subscriber.receive().payload == b"from kafka"

    subscriber.send(Message("orders/eu", b"from mqtt"))
    consumer = own(KafkaConsumer(broker.kafka, "orders.eu"))
    assert [consumer.receive().payload for _ in range(2)] == [b"from kafka", b"from mqtt"]


def test_an_mqtt_publish_creates_no_stream(broker, own):
    own(MqttClient(broker.mqtt)).send(Message("orders", b"unheard"))
    assert partition_counts(broker.kafka) == {}


def test_create_topics_sets_filters(broker, own):
    create_topic(broker.kafka, "telemetry", 3, {"mq.filters": "sensors/#"})
    assert partition_counts(broker.kafka) == {"telemetry": 3}
    publisher = own(MqttClient(broker.mqtt))
    publisher.send(Message("actuators/1", b"not collected"))
    publisher.send(Message("sensors/1", b"collected"))

    consumer = own(KafkaConsumer(broker.kafka, "telemetry", partitions=3))
    message = consumer.receive()
    assert (message.topic, message.payload) == ("sensors/1", b"collected")
    assert sum(consumer.watermarks(partition)[1] for partition in range(3)) == 1


def test_creating_a_stream_twice_is_refused(broker):
    create_topic(broker.kafka, "orders", 1, {})
    with pytest.raises(KafkaException) as refusal:
        create_topic(broker.kafka, "orders", 1, {})
    assert refusal.value.args[0].code() == KafkaError.TOPIC_ALREADY_EXISTS


def test_a_key_chooses_the_same_partition_from_mqtt_as_from_kafka(broker, own):
    broker.create_stream("telemetry", "sensors/#", partitions=4)
    keys = [f"device-{n}".encode() for n in range(16)]
    producer = own(KafkaProducer(broker.kafka, "telemetry", {"partitioner": "murmur2_random"}))
    stored = producer.produce({"key": key, "value": b"kafka"} for key in keys)
    publisher = own(MqttClient(broker.mqtt))
    for key in keys:
        publisher.send(Message("sensors/any", b"mqtt", key=key))

    consumer = own(KafkaConsumer(broker.kafka, "telemetry", partitions=4))
    records = [consumer.receive_native() for _ in keys * 2]
    collected = {r.key(): r.partition() for r in records if r.value() == b"mqtt"}
    assert collected == {record.key(): record.partition() for record in stored}


def test_an_idempotent_producers_records_are_stored_once_and_in_order(broker, own):
    create_topic(broker.kafka, "orders", 1, {})
    config = {"enable.idempotence": True, "batch.num.messages": 10}
    values = [str(n).encode() for n in range(500)]
    stored = own(KafkaProducer(broker.kafka, "orders", config)).produce(
        {"value": value} for value in values
    )
    assert [record.offset() for record in stored] == list(range(len(values)))

    batches = stored_batches(broker.kafka, "orders")
    [producer_id] = {batch.producer_id for batch in batches}
    assert producer_id >= 0
    assert all(batch.base_sequence == batch.base_offset for batch in batches)
    assert sum(batch.records for batch in batches) == len(values)
    consumer = own(KafkaConsumer(broker.kafka, "orders"))
    assert [consumer.receive().payload for _ in values] == values


def test_a_producer_id_is_not_given_out_again_after_kill_9(broker):
    create_topic(broker.kafka, "orders", 1, {})
    for _ in range(2):
        producer = KafkaProducer(broker.kafka, "orders", {"enable.idempotence": True})
        producer.produce([{"value": b"first of its producer"}])
        producer.close()
        broker.kill_and_restart()
    first, second = stored_batches(broker.kafka, "orders")
    assert first.producer_id != second.producer_id


def test_an_empty_stream_begins_and_ends_at_zero(broker, own):
    create_topic(broker.kafka, "orders", 1, {})
    assert own(KafkaConsumer(broker.kafka, "orders")).watermarks() == (0, 0)
    assert stored_batches(broker.kafka, "orders") == []


def test_lookup_by_time_gives_the_first_offset_at_or_after_it(broker, own):
    create_topic(broker.kafka, "orders", 1, {})
    start = time.time_ns() // 1_000_000 - 60_000
    producer = own(KafkaProducer(broker.kafka, "orders", ONE_BATCH))
    for batch in ([100, 300, 200], [250, 500, 400]):
        producer.produce({"value": b"order", "timestamp": start + age} for age in batch)

    consumer = own(KafkaConsumer(broker.kafka, "orders"))
    assert consumer.watermarks() == (0, 6)
    expected = {0: 0, 100: 0, 101: 1, 200: 1, 300: 1, 301: 4, 500: 4, 501: OFFSET_END}
    assert {age: consumer.offset_at(start + age) for age in expected} == expected
