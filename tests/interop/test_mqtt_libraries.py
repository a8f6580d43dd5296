"""The same scenarios for each MQTT client library. The other party is always Paho, in MQTT 5."""

from dataclasses import replace

import pytest

from clients import TIMEOUT
from clients.device import HIVEMQ, LIBRARIES, PAHO, TERCET, Device, Publish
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
