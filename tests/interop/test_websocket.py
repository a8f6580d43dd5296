"""Paho and MQTT.js over WebSocket, and the origins that are let in."""

import random
from contextlib import closing
from http.client import HTTPConnection

import pytest

from broker import Broker
from clients import TIMEOUT, Message
from clients.device import MQTT_JS_WEBSOCKET, Device, Publish
from clients.mqtt import V5, V311, MqttClient

# Each form of a frame's length, and payloads that the broker copies and that it shares.
PAYLOADS = [random.Random(size).randbytes(size) for size in (0, 5, 200, 20_000, 300_000)]


def expect_payloads(sender, source, receiver, target):
    for qos in (0, 1, 2):
        for payload in PAYLOADS:
            sender.send(Message(source, payload), qos)
            received = receiver.receive_native()
            assert (received.topic, received.qos, received.payload) == (target, qos, payload)


@pytest.mark.parametrize("version", [V311, V5])
def test_paho_over_websocket_talks_with_paho_over_tcp(broker, own, version):
    web = own(MqttClient(broker.mqtt_ws, version, transport="websockets"))
    plain = own(MqttClient(broker.mqtt))
    web.subscribe("down", qos=2)
    plain.subscribe("up", qos=2)
    expect_payloads(web, "up", plain, "up")
    expect_payloads(plain, "down", web, "down")


@pytest.mark.parametrize("level", [4, 5])
def test_mqtt_js_over_websocket_carries_frames_of_every_length_form(broker, own, level):
    web = own(Device(MQTT_JS_WEBSOCKET, broker.mqtt_ws, level, "web"))
    web.subscribe("echo")
    for payload in PAYLOADS:
        message = Publish("echo", payload.hex())
        web.publish(message)
        assert web.receive() == message


def handshake_status(broker, origin):
    headers = {
        "Upgrade": "websocket",
        "Connection": "Upgrade",
        "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Protocol": "mqtt",
        "Origin": origin,
    }
    with closing(HTTPConnection(*broker.mqtt_ws, timeout=TIMEOUT)) as connection:
        connection.request("GET", "/", headers=headers)
        with connection.getresponse() as response:
            return response.status


def test_a_foreign_origin_needs_the_flag_that_the_log_names(binary, tmp_path, capfd):
    flags = ["--mqtt-ws-origins=https://a.example", "--mqtt-ws-origins=b.example"]
    with closing(Broker(binary, tmp_path / "data", flags=flags)) as broker:
        for origin in ("http://localhost:3000", "https://a.example", "http://b.example:81"):
            assert handshake_status(broker, origin) == 101
        assert handshake_status(broker, "https://c.example") == 403
        broker.stop()
    assert r"\"https://c.example\" is not allowed; --mqtt-ws-origins" in capfd.readouterr().err
