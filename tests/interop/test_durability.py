"""The real binary loses nothing that it acknowledged: killed, out of space, or short of files."""

import errno
import itertools
import random
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest
from confluent_kafka import KafkaError, Producer
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from broker import Broker
from clients import TIMEOUT
from clients.kafka import KafkaConsumer, KafkaProducer, create_topic
from clients.mqtt import V5

MIB = 1 << 20
PARTITIONS = 3
# The size of each stream's payloads, and how many a publisher leaves unanswered.
STREAMS = {"mqtt": (100, 50), "small": (100, 50), "large": (MIB, 2)}


def payload(stream: str, number: int) -> bytes:
    """Every part of it says which message it is."""
    return b"%09d," % number * (STREAMS[stream][0] // 10)


@dataclass
class Ledger:
    """What one stream was sent. A Kafka acknowledgement also gives a partition and an offset."""

    sent: int = 0
    acknowledged: dict[int, tuple[int, int] | None] = field(default_factory=dict)


Ledgers = dict[str, Ledger]


def create_streams(broker: Broker) -> Ledgers:
    for stream in STREAMS:
        broker.create_stream(stream, f"{stream}/#", PARTITIONS)
    return {stream: Ledger() for stream in STREAMS}


class Load:
    """Publishers that keep messages in flight to every stream, and never send one twice."""

    def __init__(self, broker: Broker, ledgers: Ledgers) -> None:
        self._ledgers = ledgers
        self._in_flight = dict.fromkeys(STREAMS, 0)
        self.accepted = dict.fromkeys(STREAMS, 0)
        self.refusals: dict[str, list[int]] = {stream: [] for stream in STREAMS}
        config = {"retries": 0, "linger.ms": 0, "message.max.bytes": 2 * MIB, "log_level": 0}
        self._kafka = Producer({"bootstrap.servers": str(broker.kafka), **config})
        self._kafka.list_topics(timeout=TIMEOUT)
        self._numbers: dict[int, int] = {}
        self._mqtt = Client(CallbackAPIVersion.VERSION2, protocol=V5, reconnect_on_failure=False)
        self._mqtt.on_publish = lambda _client, _data, packet, code, _properties: self._answered(
            "mqtt", self._numbers.pop(packet), code.value if code.is_failure else None, None
        )
        self._mqtt.connect(*broker.mqtt)

    def _answered(
        self, stream: str, number: int, error: int | None, place: tuple[int, int] | None
    ) -> None:
        self._in_flight[stream] -= 1
        if error is None:
            self.accepted[stream] += 1
            self._ledgers[stream].acknowledged[number] = place
        else:
            self.refusals[stream].append(error)

    def _send(self, stream: str) -> None:
        number = self._ledgers[stream].sent
        self._ledgers[stream].sent += 1
        self._in_flight[stream] += 1
        value = payload(stream, number)
        if stream == "mqtt":
            self._numbers[self._mqtt.publish(f"mqtt/{number % 7}", value, qos=1).mid] = number
            return

        def delivered(error: Any, stored: Any) -> None:
            code = None if error is None else error.code()
            self._answered(stream, number, code, (stored.partition(), stored.offset()))

        self._kafka.produce(stream, value, partition=number % PARTITIONS, on_delivery=delivered)

    def run_until(self, is_done: Callable[[str], object], pause: float = 0.001) -> None:
        """Runs until `is_done` holds for every stream."""
        deadline = time.monotonic() + 3 * TIMEOUT
        while not all(map(is_done, STREAMS)):
            assert time.monotonic() < deadline, f"no progress after {self.accepted}"
            for stream, (_, window) in STREAMS.items():
                for _ in range(window - self._in_flight[stream]):
                    self._send(stream)
            self._mqtt.loop(0)
            self._kafka.poll(pause)

    def run_until_accepted(self, count: int = 1, pause: float = 0.001) -> None:
        before = dict(self.accepted)
        self.run_until(lambda stream: self.accepted[stream] >= before[stream] + count, pause)

    def close(self) -> None:
        """Acknowledgements that have already arrived count too."""
        self._mqtt.loop(0)
        self._mqtt.disconnect()
        self._kafka.purge()
        self._kafka.poll(0)
        self._kafka.close()


def assert_nothing_is_lost(broker: Broker, ledgers: Ledgers) -> None:
    for stream, ledger in ledgers.items():
        assert ledger.acknowledged
        places: dict[int, tuple[int, int]] = {}
        with closing(KafkaConsumer(broker.kafka, stream, PARTITIONS)) as consumer:
            for _ in range(sum(consumer.watermarks(index)[1] for index in range(PARTITIONS))):
                record = consumer.receive_native()
                number = int(record.value()[:9])
                is_as_sent = number < ledger.sent and record.value() == payload(stream, number)
                assert is_as_sent, f"{stream} has a record that was never sent"
                assert number not in places, f"{stream} has message {number} twice"
                places[number] = (record.partition(), record.offset())
        for number, place in ledger.acknowledged.items():
            assert number in places, f"{stream} has lost message {number}"
            assert place in (None, places[number]), f"{stream} has moved message {number}"


def test_a_hundred_kills_under_load_lose_nothing(binary: Path, tmp_path: Path) -> None:
    with closing(Broker(binary, tmp_path)) as broker:
        ledgers, chance = create_streams(broker), random.Random(0)
        for _ in range(100):
            with closing(Load(broker, ledgers)) as load:
                load.run_until_accepted(chance.randint(1, 3))
                broker.cores = chance.randint(1, 4)
                broker.kill_and_restart()
        assert all(ledger.sent > len(ledger.acknowledged) for ledger in ledgers.values())
        assert_nothing_is_lost(broker, ledgers)
    subprocess.run([binary, "data", "check", tmp_path], check=True, timeout=3 * TIMEOUT)


@dataclass
class SmallDisk:
    """A tmpfs that only the processes that `launcher` starts have mounted."""

    mount_point: Path
    launcher: list[str]
    seen_from_here: Path

    def fill(self, name: str, limit_mib: int | None = None) -> Path:
        """Writes a file of that size, or else until no byte is left."""
        path = self.seen_from_here / name
        with path.open("wb", buffering=0) as file:
            try:
                for _ in itertools.count() if limit_mib is None else range(limit_mib):
                    file.write(bytes(MIB))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
        return path


@pytest.fixture
def small_disk(tmp_path: Path) -> Iterator[SmallDisk]:
    script = 'mount -t tmpfs -o size=200m tmpfs "$0" && echo mounted && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout is not None
        assert holder.stdout.readline() == b"mounted\n", "this test needs user namespaces"
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        yield SmallDisk(tmp_path, enter, Path(f"/proc/{holder.pid}/root{tmp_path}"))


def run_until_refused(load: Load) -> None:
    """Waits for the refusal that says that nothing was stored, on every stream."""
    quota_exceeded = 0x97
    storage_error = KafkaError.KAFKA_STORAGE_ERROR
    codes = {"mqtt": quota_exceeded, "small": storage_error, "large": storage_error}
    load.run_until(lambda stream: codes[stream] in load.refusals[stream])


def test_a_full_file_system_refuses_publishers_serves_readers_and_resumes(
    binary: Path, small_disk: SmallDisk
) -> None:
    ballast = small_disk.fill("ballast", 48)
    with closing(Broker(binary, small_disk.mount_point / "data", 2, small_disk.launcher)) as broker:
        ledgers = create_streams(broker)

        # Another program takes every byte, so that writes fail.
        with closing(Load(broker, ledgers)) as load:
            load.run_until_accepted()
            intruder = small_disk.fill("intruder")
            run_until_refused(load)
            assert_nothing_is_lost(broker, ledgers)
            intruder.unlink()
            load.run_until_accepted(pause=0.02)

        # The broker fills the disk itself, and leaves itself the room to start again.
        for cores in (2, 1, 3):
            with closing(Load(broker, ledgers)) as load:
                run_until_refused(load)
                broker.cores = cores
                broker.kill_and_restart()
        assert_nothing_is_lost(broker, ledgers)

        with closing(Load(broker, ledgers)) as load:
            run_until_refused(load)
            ballast.unlink()
            load.run_until_accepted(pause=0.02)
            broker.kill_and_restart()
        assert_nothing_is_lost(broker, ledgers)
        broker.stop()


def test_ten_thousand_partitions_work_with_1024_open_files(binary: Path, tmp_path: Path) -> None:
    count = 10_000
    with closing(Broker(binary, tmp_path, 2, ["prlimit", "--nofile=1024"])) as broker:
        # So short an age gives every partition a file.
        create_topic(broker.kafka, "wide", count, {"segment.ms": "1"})
        with closing(KafkaProducer(broker.kafka, "wide")) as producer:
            for first in range(0, count, 2000):
                indexes = range(first, first + 2000)
                producer.produce({"value": b"%d" % index, "partition": index} for index in indexes)
        deadline = time.monotonic() + 3 * TIMEOUT
        while len(list((tmp_path / "segments").iterdir())) < count:
            assert time.monotonic() < deadline, "some partitions never got a segment"
            time.sleep(0.2)

        broker.cores = 3
        broker.kill_and_restart()
        # Left to look up so many beginnings, librdkafka sometimes never asks for the last ones.
        with closing(KafkaConsumer(broker.kafka, "wide", count, offset=0)) as consumer:
            records = [consumer.receive_native() for _ in range(count)]
        found = {(record.partition(), record.offset(), record.value()) for record in records}
        assert found == {(index, 0, b"%d" % index) for index in range(count)}
        broker.stop()
