"""One interface to every Kafka client library: an `Application` is a process that uses one.

Each library has a small program whose arguments are the bootstrap address and the group protocol.
It leaves the library's settings alone, except that a new group starts at the earliest offset, no
metrics are pushed, and a transaction gets what the library demands for one. It reads and writes
one JSON object on each line, and answers each command with {"event": "done"}.

    {"do": "produce", "topic", "records"}     each record has "key", "value" and the header "unit"
    {"do": "create", "topic", "partitions"}
    {"do": "grow", "topic", "partitions"}
    {"do": "configure", "topic", "name", "value"}
    {"do": "describe", "topic", "name"}       the answer has "partitions" and the config's "value"
    {"do": "delete", "topic"}
    {"do": "list"}                            the answer has "topics"
    {"do": "relay", "group", "topic", "target", "count", "commit"}
        joins the group, copies `count` records of a topic with one partition and sends their
        offsets in one transaction, whose id is the group's, commits or aborts it, and leaves
    {"do": "consume", "group", "topic", "committed"}
        is a member until the input ends, with `read_committed` if `committed` is true. It reports
        {"event": "assigned" or "revoked", "partitions"} and {"event": "record", ...a record}
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from clients import Address
from clients.java import java_command

PROGRAMS = Path(__file__).with_name("programs")
BUILT = Path(__file__).parents[3] / "target/interop"

# Seconds. A rebalance takes several heartbeats, but never a session timeout, which is 45 s.
PATIENCE = 40.0


class Record(NamedTuple):
    key: str
    value: str
    unit: str


@dataclass(frozen=True)
class Library:
    name: str
    command: list[str]
    protocol: str = "classic"


def _python(program: str) -> list[str]:
    return [sys.executable, "-m", f"clients.programs.{program}"]


JAVA = Library("java", java_command("KafkaClients"))
JAVA_848 = Library("java_kip848", JAVA.command, "consumer")
CONFLUENT = Library("confluent", _python("with_confluent_kafka"))
CONFLUENT_848 = Library("confluent_kip848", CONFLUENT.command, "consumer")
FRANZ_GO = Library("franz_go", [str(BUILT / "go/clients"), "franz-go"])
SARAMA = Library("sarama", [str(BUILT / "go/clients"), "sarama"])
KAFKA_PYTHON = Library("kafka_python", _python("with_kafka_python"))
AIOKAFKA = Library("aiokafka", _python("with_aiokafka"))
KAFKAJS = Library("kafkajs", ["node", str(PROGRAMS / "kafkajs.cjs")])
KCAT = Library("kcat", _python("with_kcat"))

# Every application's news, so that a test can wait for something that involves several.
_news = threading.Condition()


def wait_until(holds: Callable[[], object], *applications: "Application") -> None:
    with _news:
        _news.wait_for(lambda: holds() or any(each.ended for each in applications), PATIENCE)
        assert holds(), f"it never came to hold: {applications}"


class Application:
    def __init__(self, library: Library, address: Address) -> None:
        self.partitions: set[int] = set()
        self.records: list[Record] = []
        self.ended = False
        self._answers: list[dict[str, Any]] = []
        self._process = subprocess.Popen(
            [*library.command, str(address), library.protocol],
            cwd=Path(__file__).parents[1],
            env={**os.environ, "NODE_PATH": str(BUILT / "node/node_modules")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __repr__(self) -> str:
        return f"<ended={self.ended} partitions={self.partitions} records={self.records}>"

    def _read(self) -> None:
        assert self._process.stdout is not None
        try:
            for line in self._process.stdout:
                with _news:
                    self._note(json.loads(line))
                    _news.notify_all()
        finally:
            with _news:
                self.ended = True
                _news.notify_all()

    def _note(self, event: dict[str, Any]) -> None:
        match event.pop("event"):
            case "assigned":
                self.partitions |= set(event["partitions"] or [])
            case "revoked":
                self.partitions -= set(event["partitions"] or [])
            case "record":
                self.records.append(Record(**event))
            case "done":
                self._answers.append(event)

    def _send(self, **command: object) -> None:
        assert self._process.stdin is not None
        self._process.stdin.write(json.dumps(command).encode() + b"\n")
        self._process.stdin.flush()

    def do(self, action: str, **arguments: object) -> dict[str, Any]:
        self._send(do=action, **arguments)
        wait_until(lambda: self._answers, self)
        return self._answers.pop()

    def produce(self, topic: str, records: Iterable[Record]) -> None:
        self.do("produce", topic=topic, records=[record._asdict() for record in records])

    def consume(self, group: str, topic: str, committed: bool = False) -> None:
        self._send(do="consume", group=group, topic=topic, committed=committed)

    def receive(self, count: int) -> list[Record]:
        """All the records so far, once there are at least `count`."""
        wait_until(lambda: len(self.records) >= count, self)
        return list(self.records)

    def close(self) -> None:
        """Ends the input, so that a member commits and leaves as its library does."""
        assert self._process.stdin is not None
        self._process.stdin.close()
        try:
            assert self._process.wait(PATIENCE) == 0, "the application did not end cleanly"
        finally:
            self._process.kill()
            self._reader.join()
