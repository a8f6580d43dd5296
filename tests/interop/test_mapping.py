"""One message in each of the nine directions between MQTT, Kafka and AMQP."""

import time
import uuid
from dataclasses import replace

import proton
import pytest

from clients import Message, now
from clients.amqp import AmqpClient
from clients.kafka import KafkaConsumer, KafkaProducer
from clients.mqtt import V311, MqttClient

PROTOCOLS = ["mqtt", "kafka", "amqp"]
BINARY = bytes(range(256))
HEADERS = [("unit", "°C"), ("site", "plant 7"), ("empty", "")]

from_each = pytest.mark.parametrize("source", PROTOCOLS)
to_each = pytest.mark.parametrize("target", PROTOCOLS)


@pytest.fixture
def broker(shared_broker):
    return shared_broker


@pytest.fixture
def topic(broker, name):
    """One that the stream `name` collects."""
    broker.create_stream(name, f"{name}/#")
    return f"{name}/spBv1.0/température"


@pytest.fixture
def sender(broker, own, name):
    def connect(protocol, stream=name, config=None):
        if protocol == "kafka":
            return own(KafkaProducer(broker.kafka, stream, config))
        if protocol == "mqtt":
            return own(MqttClient(broker.mqtt, name=f"{name}-sender"))
        return own(AmqpClient(broker.amqp, name=f"{name}-sender"))

    return connect


@pytest.fixture
def receiver(broker, own, name):
    def subscribe(protocol, meta=False, source=f"{name}/#", stream=name, partitions=1):
        if protocol == "kafka":
            return own(KafkaConsumer(broker.kafka, stream, partitions))
        client = own(MqttClient(broker.mqtt) if protocol == "mqtt" else AmqpClient(broker.amqp))
        client.subscribe(source, meta=meta)
        return client

    return subscribe


def with_every_field(topic):
    return Message(
        topic,
        "21.5 °C".encode(),
        HEADERS,
        id="order-17",
        key=b"device-3",
        timestamp=now() - 60_000,
        content_type="text/plain",
        utf8=True,
        correlation=b"\x00\xff",
        reply_to="replies/a",
        retain=True,
        expires_at=now() + 600_000,
    )


def test_a_binary_payload_from_each_protocol_reaches_all_three_once(topic, sender, receiver):
    readers = [receiver(protocol) for protocol in PROTOCOLS]
    for source in PROTOCOLS:
        writer = sender(source)
        # A publisher's messages keep their order, so a second copy would come before the marker.
        sent = [
            Message(topic, BINARY, [*HEADERS, ("from", source)]),
            Message(topic, f"end of {source}".encode()),
        ]
        for message in sent:
            writer.send(message)
        for reader in readers:
            got = [reader.receive() for _ in sent]
            assert [Message(m.topic, m.payload, m.headers) for m in got] == sent


@from_each
def test_every_field_arrives_live_and_through_a_stream_or_a_queue(
    source, broker, name, topic, sender, receiver
):
    readers = {(protocol, "topic"): receiver(protocol) for protocol in PROTOCOLS}
    for protocol, levels in [("mqtt", "/#"), ("amqp", "")]:
        broker.command("queue", "create", f"{name}-{protocol}", "--filter", f"{name}/#")
        for node in [f"$stream/{name}", f"$queue/{name}-{protocol}"]:
            readers[protocol, node] = receiver(protocol, source=node + levels)
    sent = with_every_field(topic)
    sender(source).send(sent)
    for (protocol, node), reader in readers.items():
        got = reader.receive()
        is_prefixed = protocol == "mqtt" and node != "topic"
        assert got == replace(sent, topic=f"{node}/{topic}" if is_prefixed else topic), node
        assert abs(got.expires_at - sent.expires_at) < 5000


@pytest.mark.parametrize("size", [0, 900_000])
@from_each
def test_an_empty_or_large_payload_is_unchanged(source, size, topic, sender, receiver):
    readers = [receiver(protocol) for protocol in PROTOCOLS]
    payload = (BINARY * (size // len(BINARY) + 1))[:size]
    sender(source).send(Message(topic, payload))
    assert [reader.receive().payload == payload for reader in readers] == [True] * len(readers)


@from_each
def test_every_consumer_sees_the_same_assigned_id_and_time(source, topic, sender, receiver):
    # A produced record is stored untouched, so a Kafka reader is not shown its id.
    targets = ["mqtt", "amqp"] if source == "kafka" else PROTOCOLS
    readers = [receiver(protocol, meta=True) for protocol in targets]
    writer = sender(source)
    ids = set()
    for _ in range(2):
        before = now()
        writer.send(Message(topic, b"reading"))
        after = now()
        [(assigned, timestamp)] = {(m.id, m.timestamp) for m in (r.receive() for r in readers)}
        assert assigned
        assert before - 1000 <= timestamp <= after + 1000
        ids.add(assigned)
    assert len(ids) == 2


@pytest.mark.parametrize("source", ["mqtt", "amqp"])
def test_a_collected_message_without_a_key_is_keyed_by_its_topic(source, topic, sender, receiver):
    sender(source).send(Message(topic, b"reading"))
    assert receiver("kafka").receive().key == topic.encode()


@pytest.mark.parametrize("source", ["mqtt", "kafka"])
def test_repeated_headers_keep_their_order(source, topic, sender, receiver):
    mqtt, kafka, amqp = (receiver(protocol) for protocol in PROTOCOLS)
    headers = [("hop", "a"), ("unit", "C"), ("hop", "b")]
    sender(source).send(Message(topic, b"reading", headers))
    assert mqtt.receive().headers == headers
    assert kafka.receive().headers == headers

    native = amqp.receive_native()
    assert (native.properties["hop"], native.properties["unit"]) == ("b", "C")
    assert "x-opt-headers" in native.annotations


@pytest.mark.parametrize("source", ["mqtt", "kafka"])
def test_amqp_has_the_topic_of_a_foreign_message_as_its_subject(source, topic, sender, receiver):
    reader = receiver("amqp")
    sender(source).send(Message(topic, b"reading"))
    assert reader.receive_native().subject == topic


def test_nothing_is_added_from_mqtt_to_mqtt(topic, sender, receiver):
    reader = receiver("mqtt")
    sender("mqtt").send(Message(topic, BINARY, HEADERS))
    assert reader.receive_native().properties.UserProperty == HEADERS


def test_nothing_is_added_from_kafka_to_kafka(topic, sender, receiver):
    sender("kafka").produce([{"value": BINARY, "headers": [("raw", BINARY)]}])
    record = receiver("kafka").receive_native()
    assert (record.key(), record.headers()) == (None, [("raw", BINARY)])


def test_nothing_is_added_from_amqp_to_amqp(topic, sender, receiver):
    reader = receiver("amqp")
    sender("amqp").send(Message(topic, BINARY, HEADERS))
    native = reader.receive_native()
    assert native.properties == dict(HEADERS)
    assert (native.id, native.subject, native.creation_time) == (None, None, 0)
    assert not native.annotations


@from_each
def test_mqtt_311_gets_the_message_without_its_headers(source, broker, own, topic, sender):
    reader = own(MqttClient(broker.mqtt, V311))
    reader.subscribe(topic)
    sent = Message(topic, BINARY, HEADERS)
    sender(source).send(sent)
    assert reader.receive() == replace(sent, headers=[])


def test_a_foreign_topic_header_does_not_steer_a_record(name, topic, sender, receiver):
    reader = receiver("mqtt", source=name)
    sender("kafka").send(Message("valves/7/open", b"copied from an input"))
    assert reader.receive().topic == name


@from_each
def test_the_publisher_is_named_across_protocols_and_when_asked(
    source, name, topic, sender, receiver
):
    readers = [receiver(protocol, meta=True) for protocol in PROTOCOLS]
    sender(source).send(Message(topic, b"reading"))
    expected = None if source == "kafka" else f"{name}-sender"
    assert [reader.receive().client for reader in readers] == [expected] * 3


@pytest.mark.parametrize("qos", [0, 1])
@from_each
def test_qos_is_acks_in_kafka_and_settlement_in_amqp(source, qos, topic, sender, receiver):
    mqtt, kafka, amqp = (receiver(protocol) for protocol in PROTOCOLS)
    if source == "kafka":
        sender(source, config={"acks": qos}).send(Message(topic, b"reading"))
    else:
        sender(source).send(Message(topic, b"reading"), qos)
    assert mqtt.receive_native().qos == qos
    stated = dict(kafka.receive_native().headers()).get("mq.qos")
    assert stated == (None if source == "kafka" else str(qos).encode())
    assert amqp.receive_native().durable == (qos == 1 and source != "amqp")


@from_each
def test_a_retained_message_waits_for_a_later_subscriber(source, topic, sender, receiver):
    live = receiver("amqp")
    sent = with_every_field(topic)
    sender(source).send(sent)
    assert live.receive() == sent
    assert receiver("mqtt").receive() == sent


@from_each
def test_an_expired_message_is_seen_only_by_kafka(source, broker, name, topic, sender, receiver):
    for protocol in ["mqtt", "amqp"]:
        broker.command("queue", "create", f"{name}-{protocol}", "--filter", f"{name}/#")
    writer, kafka = sender(source), receiver("kafka")
    writer.send(Message(topic, b"stale", expires_at=now() + 500))
    writer.send(Message(topic, b"fresh", expires_at=now() + 600_000))
    stale = kafka.receive()
    assert stale.payload == b"stale"
    time.sleep(max(0, stale.expires_at + 10 - now()) / 1000)
    for protocol in ["mqtt", "amqp"]:
        assert receiver(protocol, source=f"$queue/{name}-{protocol}").receive().payload == b"fresh"


@from_each
def test_a_key_level_ties_a_topic_to_a_partition(source, broker, name, sender, receiver):
    broker.create_stream(name, f"{name}/{{key}}/cmd", partitions=8)
    mqtt, amqp = receiver("mqtt"), receiver("amqp")
    topic = f"{name}/truck-7/cmd"
    if source != "kafka":
        sender(source).send(Message(topic, b"stop"))
    producer = sender("kafka", config={"partitioner": "murmur2_random"})
    [produced] = producer.produce([{"key": b"truck-7", "value": b"stop"}])
    assert [mqtt.receive().topic, amqp.receive().topic] == [topic, topic]
    first = receiver("kafka", partitions=8).receive_native()
    assert (first.key(), first.partition()) == (b"truck-7", produced.partition())
    assert produced.offset() == (0 if source == "kafka" else 1)


def echo(target, native, topic, sender, receiver):
    """What `target` reads of an AMQP message, and what AMQP reads when that is sent on as it is."""
    there, back = receiver(target), receiver("amqp")
    sender("amqp").send_native(topic, native)
    back.receive_native()
    got = there.receive_native()
    if target == "kafka":
        sender(target).produce([{"value": got.value(), "headers": got.headers()}])
        return got.value(), dict(got.headers()), back.receive_native()
    there.send_native(topic, got.payload, got.properties)
    return got.payload, dict(getattr(got.properties, "UserProperty", [])), back.receive_native()


@pytest.mark.parametrize("target", ["mqtt", "kafka"])
def test_amqp_types_and_properties_are_text_elsewhere_and_come_back(
    target, topic, sender, receiver
):
    typed = {"count": proton.int32(42), "digest": b"\xff", "none": None, "ok": True, "ratio": 0.5}
    sent = proton.Message(b"reading", inferred=True, properties=typed, id=uuid.UUID(int=7))
    sent.correlation_id, sent.group_id, sent.subject = proton.ulong(9), "batch-1", "news"
    _, headers, back = echo(target, sent, topic, sender, receiver)
    names = ["count", "digest", "none", "ok", "mq.amqp.group-id", "mq.amqp.subject"]
    assert [headers[name] for name in names] == {
        "mqtt": ["42", "/w==", "", "true", "batch-1", "news"],
        "kafka": [b"42", b"\xff", None, b"true", b"batch-1", b"news"],
    }[target]
    assert back.properties == typed
    assert isinstance(back.properties["count"], proton.int32)
    assert (back.id, back.correlation_id) == (sent.id, 9)
    assert (back.group_id, back.subject) == ("batch-1", "news")


@pytest.mark.parametrize("target", ["mqtt", "kafka"])
@pytest.mark.parametrize(
    ("body", "payload", "returned"),
    [
        ("café", "café".encode(), "café".encode()),
        (BINARY, BINARY, BINARY),
        ({"n": [1, "two"]}, None, {"n": [1, "two"]}),
    ],
    ids=["string", "binary", "map"],
)
def test_an_amqp_value_is_its_bytes_or_keeps_its_encoding(
    target, body, payload, returned, name, topic, sender, receiver
):
    replay = receiver("amqp", source=f"$stream/{name}")
    got, _, back = echo(target, proton.Message(body), topic, sender, receiver)
    assert got == payload if payload else got.startswith(b"\x00\x53\x77")
    assert back.body == returned
    exact = replay.receive_native()
    assert (exact.body, exact.inferred, exact.id, exact.subject) == (body, False, None, None)


@from_each
def test_a_null_value_is_an_empty_payload_that_says_so(source, topic, sender, receiver):
    mqtt, kafka, amqp = (receiver(protocol) for protocol in PROTOCOLS)
    if source == "kafka":
        sender(source).produce([{"value": None}])
    else:
        sender(source).send(Message(topic, b"", [("mq.null", "true")]))
    assert ("mq.null", "true") in mqtt.receive_native().properties.UserProperty
    assert kafka.receive_native().value() is None
    assert amqp.receive_native().properties["mq.null"] in [True, "true"]


def test_an_amqp_receiver_that_asks_is_told_a_topic_that_the_sender_left_out(
    topic, sender, receiver
):
    reader = receiver("amqp", meta=True)
    sender("amqp").send_native(topic, proton.Message(b"reading"))
    assert reader.receive().topic == topic


@to_each
@from_each
def test_a_request_is_answered_at_its_reply_address(
    source, target, broker, name, topic, sender, receiver
):
    outbox, inbox = f"{name}-outbox", f"{name}-inbox"
    requests, requester = receiver(target), sender(source)
    if source == "kafka":
        broker.command("stream", "create", inbox)
        address, replies = f"$stream/{inbox}", receiver(source, stream=inbox)
    elif source == "mqtt":
        address, replies = f"replies/{name}", receiver(source, source=f"replies/{name}")
    else:
        address, replies = requester.subscribe(None), requester
    requester.send(Message(topic, b"ping", reply_to=address, correlation=b"call-1"))

    request = requests.receive()
    if target == "kafka":
        filters = [f"--filter={each}" for each in ["replies/#", "$queue/#", "$stream/#"]]
        broker.command("stream", "create", outbox, *filters)
    responder = sender(target, outbox) if target == "kafka" else requests
    responder.send(Message(request.reply_to, b"pong", correlation=request.correlation))
    reply = replies.receive()
    assert (reply.payload, reply.correlation) == (b"pong", b"call-1")
