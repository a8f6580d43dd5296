"""The Mosquitto tools and `kcat`."""

import subprocess

import pytest

from clients import TIMEOUT
from clients.kafka import kcat_consume
from clients.mqtt import mosquitto_pub

TOPIC = "sensors/us/california/temperature"


@pytest.mark.parametrize("qos", [0, 1])
def test_a_publish_shows_in_kcat_and_still_does_after_kill_9(broker, qos):
    broker.create_stream("telemetry", "sensors/#", partitions=4)
    mosquitto_pub(broker.mqtt, "actuators/valve", "not collected", qos)
    mosquitto_pub(broker.mqtt, TOPIC, "21.5", qos)

    [record] = kcat_consume(broker.kafka, "telemetry", count=1)
    assert (record["key"], record["payload"], record["offset"]) == (TOPIC, "21.5", 0)

    broker.kill_and_restart()
    assert kcat_consume(broker.kafka, "telemetry") == [record]

    mosquitto_pub(broker.mqtt, TOPIC, "22.0", qos)
    records = kcat_consume(broker.kafka, "telemetry", count=2)
    assert [(r["offset"], r["payload"]) for r in records] == [(0, "21.5"), (1, "22.0")]


def test_a_retained_message_reaches_a_later_subscriber_after_kill_9(broker):
    def mosquitto(tool, *arguments):
        address = ["-h", broker.mqtt.host, "-p", str(broker.mqtt.port)]
        command = [f"mosquitto_{tool}", *address, *arguments]
        return subprocess.run(command, check=True, capture_output=True, timeout=TIMEOUT).stdout

    for value in ("old", "21.5"):
        mosquitto("pub", "-t", TOPIC, "-m", value, "-q", "1", "--retain")
    broker.kill_and_restart()
    line = mosquitto("sub", "-t", "sensors/+/california/#", "-C", "1", "-F", "%r %t %p")
    assert line.decode() == f"1 {TOPIC} 21.5\n"
