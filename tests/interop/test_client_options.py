"""The client library's MQTT 5 options, against both Mosquitto and Tercet."""

import pytest

from clients.device import PAHO, TERCET, Device, Publish
from mosquitto import Mosquitto


@pytest.fixture(params=["mosquitto", "tercet"])
def server(request, broker, own, tmp_path):
    return own(Mosquitto(tmp_path)).address if request.param == "mosquitto" else broker.mqtt


def test_each_message_names_its_subscription_and_its_topic(server, own):
    device = own(Device(TERCET, server, 5, "device", aliases=2))
    identifiers = {"a": [1], "b": [268_435_455], "c": []}
    for topic, named in identifiers.items():
        device.subscribe(topic, identifier=next(iter(named), None))
    for topic in "abcabcaab":
        device.publish(Publish(topic, "x"))
        assert device.receive() == Publish(topic, "x", identifiers=identifiers[topic])


def test_a_delayed_will_comes_after_one_that_has_no_delay(server, own):
    watcher = own(Device(PAHO, server, 5, "watcher"))
    watcher.subscribe("wills")
    delayed = Publish("wills", "delayed", content_type="text/plain")
    first = own(Device(TERCET, server, 5, "first", durable=True, will=delayed, will_delay=3))
    second = own(Device(TERCET, server, 5, "second", will=Publish("wills", "prompt")))
    first.kill()
    second.kill()
    assert [watcher.receive(), watcher.receive()] == [Publish("wills", "prompt"), delayed]
