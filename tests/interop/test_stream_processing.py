"""Kafka Streams (the application in examples/averages), Quix Streams and Kafka Connect."""

import http.client
import json
import threading
import time
from collections import Counter
from datetime import datetime
from decimal import Decimal

from clients import free_addresses
from clients.application import BUILT, PROGRAMS
from clients.java import java_command
from clients.kafka import KafkaConsumer, KafkaProducer, create_topic
from clients.process import PATIENCE, Process


def reading(number):
    return Decimal(number * 37 % 1009 - 200) / 10


def device(binary, broker, directory, name, *arguments):
    session = ["--client-id", name, "--session-file", directory / f"{name}.session"]
    return Process([binary, *arguments, "--mqtt", broker.mqtt, "--qos=2", *session])


class Feeder(threading.Thread):
    """Has every sensor publish readings 0, 1, 2 and so on, until it is closed."""

    def __init__(self, sensors):
        super().__init__()
        self.sent = 0
        self._sensors = sensors
        self._closed = threading.Event()
        self.start()

    def run(self):
        while not self._closed.wait(0.02):
            for sensor in self._sensors:
                sensor.write_line(reading(self.sent))
            self.sent += 1

    def close(self):
        self._closed.set()
        self.join()


def test_the_examples_totals_are_exact_though_broker_and_processor_are_killed(
    binary, broker, own, tmp_path
):
    broker.create_stream("readings", "sensors/{key}/temperature", partitions=4)
    broker.create_stream("averages", "displays/{key}/average", partitions=4)
    # A retained message shows when the display has subscribed.
    Process([binary, "pub", "--mqtt", broker.mqtt, "--retain", "ready", "yes"]).finish()
    display = own(device(binary, broker, tmp_path, "display", "sub", "displays/+/average", "ready"))
    assert display.read_line() == "ready yes"
    Process([binary, "pub", "--mqtt", broker.mqtt, "sensors/hall/temperature", "warm"]).finish()

    # One publisher for each room and minute, so a total of n readings is that of its first n.
    now = int(time.time()) // 60 * 60
    windows = [(room, minute) for room in ("hall", "roof", "yard") for minute in (now - 60, now)]
    sensors = []
    for room, minute in windows:
        publish = ["pub", "--lines", f"--header=mq.ts={minute}000", f"sensors/{room}/temperature"]
        sensors.append(own(device(binary, broker, tmp_path, f"{room}-{minute}", *publish)))
    counts = dict.fromkeys(windows, 0)

    def check_results_up_to(count):
        while min(counts.values()) < count:
            topic, payload = display.read_line().split(" ", 1)
            if topic == "ready":
                continue
            result = json.loads(payload, parse_float=Decimal)
            window = (topic.split("/")[1], datetime.fromisoformat(result["minute"]).timestamp())
            assert result["count"] > counts[window], "a result came twice, or was not committed"
            assert result["sum"] == sum(map(reading, range(result["count"])))
            assert abs(result["average"] - Decimal(result["sum"]) / result["count"]) < 1e-12
            counts[window] = result["count"]

    averages = [*java_command("Averages"), f"bootstrap.servers={broker.kafka}"]
    averages += [f"state.dir={tmp_path}/state", "session.timeout.ms=6000"]
    averages += ["heartbeat.interval.ms=1000"]
    processor = own(Process(averages))
    feeder = own(Feeder(sensors))
    check_results_up_to(1)
    check_results_up_to(feeder.sent + 20)
    broker.kill_and_restart(same_ports=True)
    check_results_up_to(feeder.sent + 20)
    processor.kill()
    own(Process(averages))
    check_results_up_to(feeder.sent + 20)

    feeder.close()
    for sensor in sensors:
        sensor.finish()
    check_results_up_to(feeder.sent)
    assert counts == dict.fromkeys(windows, feeder.sent)


def test_a_quix_streams_job_recovers_its_state_from_the_changelog(broker, own, tmp_path):
    create_topic(broker.kafka, "orders", 2, {})
    create_topic(broker.kafka, "totals", 1, {})
    orders = own(KafkaProducer(broker.kafka, "orders"))
    results = own(KafkaConsumer(broker.kafka, "totals"))
    expected = Counter()

    for run in ("first", "second"):
        placed = [{"customer": f"customer-{n % 5}", "amount": n} for n in range(1, 41)]
        orders.produce({"key": str(each["amount"]), "value": json.dumps(each)} for each in placed)
        for order in placed:
            expected[order["customer"]] += order["amount"]

        python = BUILT / "quix/bin/python"
        job = own(Process([python, PROGRAMS / "quix_totals.py", broker.kafka, tmp_path / run]))
        received = [results.receive_native(PATIENCE) for _ in placed]
        totals = {each.key().decode(): json.loads(each.value())["total"] for each in received}
        assert totals == expected
        job.finish()


def create_connector(rest, name, config):
    """Tries until the worker listens and has joined its group."""
    deadline = time.monotonic() + PATIENCE
    while True:
        connection = http.client.HTTPConnection(*rest, timeout=PATIENCE)
        try:
            headers = {"Content-Type": "application/json"}
            connection.request("PUT", f"/connectors/{name}/config", json.dumps(config), headers)
            response = connection.getresponse()
            if response.status in (200, 201):
                return
            problem = response.read()
        except ConnectionRefusedError as error:
            problem = error
        finally:
            connection.close()
        assert time.monotonic() < deadline, problem
        time.sleep(0.2)


def test_a_connect_worker_moves_records_both_ways_and_resumes(broker, own, tmp_path):
    [rest] = free_addresses(1)
    settings = tmp_path / "worker.properties"
    settings.write_text(f"""
        bootstrap.servers={broker.kafka}
        listeners=http://{rest}
        group.id=connect
        config.storage.topic=connect-configs
        offset.storage.topic=connect-offsets
        status.storage.topic=connect-status
        key.converter=org.apache.kafka.connect.storage.StringConverter
        value.converter=org.apache.kafka.connect.storage.StringConverter
        plugin.discovery=service_load
        enable.metrics.push=false
        admin.enable.metrics.push=false
        consumer.enable.metrics.push=false
        producer.enable.metrics.push=false
    """)
    command = [*java_command("org.apache.kafka.connect.cli.ConnectDistributed"), settings]
    file = tmp_path / "lines"
    file.write_text("one\ntwo\n")
    create_topic(broker.kafka, "lines", 1, {})

    worker = own(Process(command))
    create_connector(
        rest, "in", {"connector.class": "LineSource", "file": str(file), "topic": "lines"}
    )
    create_connector(rest, "out", {"connector.class": "LineSink", "topics": "lines"})
    assert [worker.read_line() for _ in range(2)] == ["one", "two"]
    worker.terminate()

    # The connectors, the source's place and the sink's are now only in the broker.
    broker.kill_and_restart(same_ports=True)
    file.write_text("one\ntwo\nthree\nfour\n")
    worker = own(Process(command))
    assert [worker.read_line() for _ in range(2)] == ["three", "four"]
    assert own(KafkaConsumer(broker.kafka, "lines")).watermarks() == (0, 4)
