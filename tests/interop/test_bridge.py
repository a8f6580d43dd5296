"""Mosquitto bridged to Tercet, with the settings that docs/migrating.md shows."""

import re
from pathlib import Path

import pytest

from clients.device import PAHO, Device, Publish
from mosquitto import Mosquitto

GUIDE = Path(__file__).parents[2] / "docs/migrating.md"
# Mosquitto waits up to 30 s before it dials again.
REDIAL = 50.0


@pytest.fixture(params=["v311", "v5"])
def version(request):
    return request.param


@pytest.fixture
def bridge(version, broker, own, tmp_path):
    """Starts Mosquitto, and waits until Tercet has its subscription."""
    settings, for_mqtt_5 = re.findall(r"```conf\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    settings, count = re.subn(r"(?m)^address .*", f"address {broker.mqtt}", settings)
    assert count == 1
    settings += for_mqtt_5 if version == "v5" else ""

    def start():
        mosquitto = own(Mosquitto(tmp_path, f"log_type all\n{settings}"))
        mosquitto.await_log("Received SUBACK")
        return mosquitto

    return start


@pytest.fixture
def join(own):
    def join(address, client_id, **options):
        device = own(Device(PAHO, address, 5, client_id, **options))
        device.subscribe("fleet/#")
        return device

    return join


def expect_each_once(sender, receivers, messages):
    for message in messages:
        sender.publish(message)
        assert [receiver.receive() for receiver in receivers] == [message] * len(receivers)


def expect_no_echo(old, new):
    """An echo of anything earlier would be ahead of one of these."""
    for sender in (old, new, old):
        expect_each_once(sender, [old, new], [Publish("fleet/mark", "", qos=2)])


def test_messages_cross_both_ways_once(broker, bridge, join):
    old, new = join(bridge().address, "old"), join(broker.mqtt, "new")
    for sender in (old, new):
        messages = [Publish(f"fleet/{qos}", "x" * n, qos) for qos in (0, 1, 2) for n in (1, 20_000)]
        expect_each_once(sender, [old, new], messages)
    expect_no_echo(old, new)


@pytest.mark.parametrize("version", ["v5"])
def test_properties_cross_an_mqtt_5_bridge(broker, bridge, join):
    old, new = join(bridge().address, "old"), join(broker.mqtt, "new")
    message = Publish("fleet/a", "x", response_topic="r", user_properties=[("unit", "K")])
    for sender in (old, new):
        expect_each_once(sender, [old, new], [message])


def test_retained_messages_are_set_and_cleared_on_both_sides(broker, bridge, join):
    new = join(broker.mqtt, "new")
    new.publish(Publish("fleet/early", "on", retain=True))
    new.receive()
    mosquitto = bridge()
    old = join(mosquitto.address, "old")
    assert old.receive().topic == "fleet/early"
    for sender, topic, payload in [
        (old, "fleet/from-old", "on"),
        (new, "fleet/from-new", "on"),
        (old, "fleet/cleared-by-new", "on"),
        (new, "fleet/cleared-by-old", "on"),
        (new, "fleet/cleared-by-new", ""),
        (old, "fleet/cleared-by-old", ""),
    ]:
        sender.publish(Publish(topic, payload, retain=True))
        assert old.receive() == new.receive() == Publish(topic, payload)

    kept = [
        Publish(f"fleet/{name}", "on", retain=True) for name in ("early", "from-new", "from-old")
    ]
    for device in (old, new):
        device.subscribe("fleet/#")
        assert sorted((device.receive() for _ in kept), key=lambda m: m.topic) == kept
    expect_no_echo(old, new)


def test_messages_wait_for_the_bridge_across_a_restart_of_tercet(broker, version, bridge, join):
    mosquitto = bridge()
    old, new = join(mosquitto.address, "old"), join(broker.mqtt, "new", durable=True)
    expect_no_echo(old, new)
    new.close()
    broker.kill_and_restart(same_ports=True)

    # The bridge is still waiting to dial again. In MQTT 5 it asks for no lasting session.
    new = join(broker.mqtt, "new", durable=True)
    senders = {"fleet/new": new, "fleet/old": old} if version == "v311" else {"fleet/old": old}
    kept = [Publish(topic, "kept", qos=2) for topic in senders]
    for message in kept:
        senders[message.topic].publish(message)
    for device in (old, new):
        assert sorted((device.receive(REDIAL) for _ in kept), key=lambda m: m.topic) == kept
    mosquitto.await_log("Received SUBACK")
    expect_no_echo(old, new)
