"""One message in each of the nine directions between MQTT, Kafka and AMQP."""

import time
from dataclasses import replace

import pytest

from clients import Message
from clients.amqp import AmqpClient
from clients.kafka import KafkaConsumer, KafkaProducer
from clients.mqtt import V311, MqttClient

PROTOCOLS = ["mqtt", "kafka", "amqp"]
STREAM = "telemetry"
FILTER = "sensors/#"
TOPIC = "sensors/spBv1.0/température"
BINARY = bytes(range(256))
HEADERS = [("unit", "°C"), ("site", "plant 7"), ("empty", "")]

from_each = pytest.mark.parametrize("source", PROTOCOLS)
to_each = pytest.mark.parametrize("target", PROTOCOLS)


def now():
    return time.time_ns() // 1_000_000


@pytest.fixture(autouse=True)
def stream(broker):
    broker.create_stream(STREAM, FILTER)


@pytest.fixture
def sender(broker, own):
    def connect(protocol):
        if protocol == "kafka":
            return own(KafkaProducer(broker.kafka, STREAM))
        return own(MqttClient(broker.mqtt) if protocol == "mqtt" else AmqpClient(broker.amqp))

    return connect


@pytest.fixture
def receiver(broker, own):
    def subscribe(protocol, meta=False):
        if protocol == "kafka":
            return own(KafkaConsumer(broker.kafka, STREAM))
        client = own(MqttClient(broker.mqtt) if protocol == "mqtt" else AmqpClient(broker.amqp))
        client.subscribe(FILTER, meta=meta)
        return client

    return subscribe


def test_a_binary_payload_from_each_protocol_reaches_all_three_once(sender, receiver):
    readers = [receiver(protocol) for protocol in PROTOCOLS]
    for source in PROTOCOLS:
        writer = sender(source)
        # A publisher's messages keep their order, so a second copy would come before the marker.
        sent = [
            Message(TOPIC, BINARY, [*HEADERS, ("from", source)]),
            Message(TOPIC, f"end of {source}".encode()),
        ]
        for message in sent:
            writer.send(message)
        for reader in readers:
            got = [reader.receive() for _ in sent]
            assert [Message(m.topic, m.payload, m.headers) for m in got] == sent


@to_each
@from_each
def test_every_field_arrives(source, target, sender, receiver):
    reader = receiver(target)
    sent = Message(TOPIC, BINARY, HEADERS, id="order-17", key=b"device-3", timestamp=now() - 60_000)
    sender(source).send(sent)
    assert reader.receive() == sent


@pytest.mark.parametrize("size", [0, 900_000])
@from_each
def test_an_empty_or_large_payload_is_unchanged(source, size, sender, receiver):
    readers = [receiver(protocol) for protocol in PROTOCOLS]
    payload = (BINARY * (size // len(BINARY) + 1))[:size]
    sender(source).send(Message(TOPIC, payload))
    assert [reader.receive().payload == payload for reader in readers] == [True] * len(readers)


@from_each
def test_every_consumer_sees_the_same_assigned_id_and_time(source, sender, receiver):
    # A produced record is stored untouched, so a Kafka reader is not shown its id.
    targets = ["mqtt", "amqp"] if source == "kafka" else PROTOCOLS
    readers = [receiver(protocol, meta=True) for protocol in targets]
    writer = sender(source)
    ids = set()
    for _ in range(2):
        before = now()
        writer.send(Message(TOPIC, b"reading"))
        after = now()
        [(assigned, timestamp)] = {(m.id, m.timestamp) for m in (r.receive() for r in readers)}
        assert assigned
        assert before - 1000 <= timestamp <= after + 1000
        ids.add(assigned)
    assert len(ids) == 2


@pytest.mark.parametrize("source", ["mqtt", "amqp"])
def test_a_collected_message_without_a_key_is_keyed_by_its_topic(source, sender, receiver):
    sender(source).send(Message(TOPIC, b"reading"))
    assert receiver("kafka").receive().key == TOPIC.encode()


@pytest.mark.parametrize("source", ["mqtt", "kafka"])
def test_repeated_headers_keep_their_order(source, sender, receiver):
    mqtt, kafka, amqp = (receiver(protocol) for protocol in PROTOCOLS)
    headers = [("hop", "a"), ("unit", "C"), ("hop", "b")]
    sender(source).send(Message(TOPIC, b"reading", headers))
    assert mqtt.receive().headers == headers
    assert kafka.receive().headers == headers

    native = amqp.receive_native()
    assert (native.properties["hop"], native.properties["unit"]) == ("b", "C")
    assert "x-opt-headers" in native.annotations


@pytest.mark.parametrize("source", ["mqtt", "kafka"])
def test_amqp_has_the_topic_of_a_foreign_message_as_its_subject(source, sender, receiver):
    reader = receiver("amqp")
    sender(source).send(Message(TOPIC, b"reading"))
    assert reader.receive_native().subject == TOPIC


def test_nothing_is_added_from_mqtt_to_mqtt(sender, receiver):
    reader = receiver("mqtt")
    sender("mqtt").send(Message(TOPIC, BINARY, HEADERS))
    assert reader.receive_native().properties.UserProperty == HEADERS


def test_nothing_is_added_from_kafka_to_kafka(sender, receiver):
    sender("kafka").produce([{"value": BINARY, "headers": [("raw", BINARY)]}])
    record = receiver("kafka").receive_native()
    assert (record.key(), record.headers()) == (None, [("raw", BINARY)])


def test_nothing_is_added_from_amqp_to_amqp(sender, receiver):
    reader = receiver("amqp")
    sender("amqp").send(Message(TOPIC, BINARY, HEADERS))
    native = reader.receive_native()
    assert native.properties == dict(HEADERS)
    assert (native.id, native.subject, native.creation_time) == (None, None, 0)
    assert not native.annotations


@from_each
def test_mqtt_311_gets_the_message_without_its_headers(source, broker, own, sender):
    reader = own(MqttClient(broker.mqtt, V311))
    reader.subscribe(FILTER)
    sent = Message(TOPIC, BINARY, HEADERS)
    sender(source).send(sent)
    assert reader.receive() == replace(sent, headers=[])


def test_a_foreign_topic_header_does_not_steer_a_record(broker, own, sender):
    reader = own(MqttClient(broker.mqtt))
    reader.subscribe("#")
    sender("kafka").send(Message("valves/7/open", b"copied from an input"))
    assert reader.receive().topic == STREAM
