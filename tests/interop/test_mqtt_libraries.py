"""The same scenarios for each MQTT client library. The other party is always Paho, in MQTT 5."""

from dataclasses import replace
from queue import Queue

import pytest

from clients import TIMEOUT
from clients.device import HIVEMQ, LIBRARIES, MQTT_JS, PAHO, TERCET, Device, Publish
from meter import Meter

ONLY_MQTT_5 = pytest.mark.parametrize("version", [5], ids=["v5"])
# The longest is one that the broker shares among subscribers instead of copying it.
PAYLOADS = ["", "21.5 °C", "x" * 9000]


@pytest.fixture(params=LIBRARIES, ids=lambda library: library.name)
def library(request):
    return request.param


@pytest.fixture(params=[4, 5], ids=["v311", "v5"])
def version(request):
    return request.param


def listener(broker, library):
    return broker.mqtt_ws if library.websocket else broker.mqtt


@pytest.fixture
def connect(broker, own, library, version):
    def connect(client_id="device", **options):
        return own(Device(library, listener(broker, library), version, client_id, **options))

    return connect


@pytest.fixture
def peer(broker, own):
    return own(Device(PAHO, broker.mqtt, 5, "peer"))


def test_messages_pass_both_ways_at_each_qos_until_unsubscribed(connect, peer):
    device = connect()
    device.subscribe("down/+/é")
    peer.subscribe("up/#")
    for sender, receiver, topic in [(device, peer, "up/a/b"), (peer, device, "down/a/é")]:
        for message in [Publish(topic, payload, qos) for qos in (0, 1, 2) for payload in PAYLOADS]:
            sender.publish(message)
            assert receiver.receive() == message

    device.unsubscribe("down/+/é")
    device.subscribe("last", qos=1)
    peer.publish(Publish("down/a/é", "unwanted"), Publish("last", "lowered", qos=2))
    assert device.receive() == Publish("last", "lowered", qos=1)


def test_retained_messages_are_set_cleared_and_received(connect, peer):
    device = connect()
    kept = [Publish(f"state/{qos}", "on", qos, retain=True) for qos in (0, 1, 2)]
    cleared = Publish("state/cleared", "on", retain=True)
    device.publish(*kept, cleared, replace(cleared, payload=""))
    for subscriber in (peer, device):
        subscriber.subscribe("state/#")
        assert sorted((subscriber.receive() for _ in kept), key=lambda m: m.topic) == kept
    device.publish(Publish("state/live", "off", retain=True))
    assert peer.receive() == device.receive() == Publish("state/live", "off", retain=False)


def test_a_will_goes_out_when_the_process_dies_and_not_when_it_disconnects(connect, peer):
    peer.subscribe("wills")
    connect(will=Publish("wills", "left")).close()
    connect(will=Publish("wills", "died", qos=2, retain=True)).kill()
    assert peer.receive() == Publish("wills", "died", qos=2)
    peer.subscribe("wills")
    assert peer.receive() == Publish("wills", "died", qos=2, retain=True)


@ONLY_MQTT_5
def test_properties_pass_both_ways(library, connect, peer):
    device = connect()
    # HiveMQ's client numbers its subscriptions itself, and does not show the numbers.
    identifiers = [] if library == HIVEMQ else [300]
    device.subscribe("down", identifier=300)
    peer.subscribe("up")
    message = Publish(
        "up",
        "{}",
        content_type="application/json",
        response_topic="replies/7",
        correlation_data="request 7",
        expiry=600,
        user_properties=[("unit", "°C"), ("unit", "K"), ("site", "")],
    )
    for sender, receiver, topic, named in [
        (device, peer, "up", []),
        (peer, device, "down", identifiers),
    ]:
        sender.publish(replace(message, topic=topic))
        received = receiver.receive()
        assert 600 - TIMEOUT <= received.expiry <= 600
        assert received == replace(message, topic=topic, identifiers=named, expiry=received.expiry)


@ONLY_MQTT_5
def test_topic_aliases_save_bytes_both_ways(broker, own, library, version, peer):
    meter = own(Meter(listener(broker, library)))
    device = own(Device(library, meter.address, version, "device", aliases=8))
    device.subscribe("down/#")
    peer.subscribe("up/#")
    for sender, receiver, direction in [(device, peer, "up"), (peer, device, "down")]:
        for number in range(30):
            message = Publish(f"{direction}/{'x' * 480}/{number % 2}", str(number), number % 3)
            sender.publish(message)
            assert receiver.receive() == message
    assert meter.counts["down"] < 5000
    # Tercet's own client sets no aliases.
    assert meter.counts["up"] < 5000 or library == TERCET


def test_a_durable_session_is_resumed_after_kill_9(broker, own, connect):
    def publish(*messages):
        sender = own(Device(PAHO, broker.mqtt, 5, "peer"))
        sender.publish(*messages)
        sender.close()

    device = connect(durable=True)
    assert not device.session_present
    device.subscribe("orders/#")
    device.close()
    queued = [Publish(f"orders/{n}", PAYLOADS[n % 3], qos=1 + n // 6) for n in range(12)]
    publish(*queued[:9])
    broker.cores = 1
    broker.kill_and_restart()
    publish(*queued[9:])

    device = connect(durable=True)
    assert device.session_present
    assert [device.receive() for _ in queued] == queued
    publish(Publish("orders/live", "last"))
    assert device.receive() == Publish("orders/live", "last")
    device.close()
    assert not connect().session_present


def test_the_members_of_a_shared_subscription_split_its_messages(connect, peer):
    inbox = Queue()
    for name in ("first", "second"):
        connect(name, inbox=inbox).subscribe("$share/workers/jobs/#")
    jobs = [Publish(f"jobs/{n:02}", "work", qos=n % 3) for n in range(30)]
    peer.publish(*jobs)
    workers, received = zip(*(inbox.get(timeout=TIMEOUT) for _ in jobs), strict=True)
    assert sorted(received, key=lambda job: job.topic) == jobs
    assert min(workers.count("first"), workers.count("second")) >= 10


@pytest.mark.parametrize("library", [PAHO, MQTT_JS, TERCET], ids=lambda library: library.name)
def test_qos_2_is_exactly_once_for_clients_that_reconnect_through_kill_9(broker, connect):
    """These are the libraries that reconnect by default."""
    sender, receiver = connect("sender", durable=True), connect("receiver", durable=True)
    receiver.subscribe("meter")
    readings = [Publish("meter", str(number), qos=2) for number in range(600)]
    for reading in readings:
        sender.begin_publish(reading)
    received = [receiver.receive() for _ in range(20)]
    broker.kill_and_restart(same_ports=True)

    resumed = {"event": "connected", "session_present": True}
    assert receiver.next_event() == resumed
    events = [sender.next_event() for _ in range(len(readings) + 1)]
    assert [event for event in events if event != {"event": "done"}] == [resumed]
    sender.begin_publish(Publish("meter", "last", qos=2))
    while (reading := receiver.receive()).payload != "last":
        received.append(reading)
    assert sorted(received, key=lambda reading: int(reading.payload)) == readings
