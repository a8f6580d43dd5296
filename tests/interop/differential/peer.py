"""One broker as a script sees it. What `ask` returns is also kept, to be compared."""

import socket
import struct
import time
from collections.abc import Callable, Iterator
from io import BytesIO
from typing import Any
from uuid import UUID, uuid4

from kafka.errors import for_code

from clients import TIMEOUT, Address
from differential.codec import NO_ID, Codec, Fields, schema

CLOSED: Fields = {"connection": "closed"}
UNKNOWN_ID = UUID(int=0xABCDEF)
# Kafka gives these while it loads a coordinator or writes markers, and every client tries again.
NOT_YET = {
    "COORDINATOR_LOAD_IN_PROGRESS",
    "COORDINATOR_NOT_AVAILABLE",
    "NOT_COORDINATOR",
    "CONCURRENT_TRANSACTIONS",
}


def error_name(code: int) -> str:
    return "NONE" if code == 0 else str(for_code(code).message)


def values(answer: Any, suffix: str) -> Iterator[Any]:
    """Those of all fields, at any depth, whose names end with `suffix`."""
    if isinstance(answer, list):
        for item in answer:
            yield from values(item, suffix)
    elif isinstance(answer, dict):
        for name, value in answer.items():
            yield from [value] if name.endswith(suffix) else values(value, suffix)


def errors(answer: Fields) -> set[str]:
    return {error_name(code) for code in values(answer, "error_code") if code}


class Connection:
    def __init__(self, address: Address) -> None:
        self._socket = socket.create_connection(address, TIMEOUT)
        self._replies = self._socket.makefile("rb")
        self._correlation = 0

    def send(self, api: str, version: int, fields: Fields) -> Callable[[], Fields]:
        """Returns what waits for the response."""
        codec = Codec(f"{api}Request", version)
        self._correlation += 1
        correlation = self._correlation
        key = schema(f"{api}Request")["apiKey"]
        header = struct.pack(">hhih6s", key, version, correlation, 6, b"script")
        request = header + b"\0" * codec.flexible + codec.encode(fields)
        self._socket.sendall(struct.pack(">i", len(request)) + request)
        return lambda: self._receive(api, version, correlation)

    def _receive(self, api: str, version: int, correlation: int) -> Fields:
        try:
            size = self._replies.read(4)
        except ConnectionResetError:
            return CLOSED
        if not size:
            return CLOSED
        reply = BytesIO(self._replies.read(int.from_bytes(size)))
        assert int.from_bytes(reply.read(4)) == correlation
        codec = Codec(f"{api}Response", version)
        if codec.flexible and api != "ApiVersions":
            assert reply.read(1) == b"\0"
        return codec.decode(reply)

    def close(self) -> None:
        self._replies.close()
        self._socket.close()


class Peer:
    """Each request has the version that is `age` below the newest in `versions`, or the oldest."""

    def __init__(self, address: Address, versions: dict[str, range], age: int) -> None:
        self.address = address
        self.answers: dict[str, Any] = {}
        self.asked: set[tuple[str, int]] = set()
        self.aliases: dict[object, str] = {}
        """For the ids that the broker chose."""
        self.prefix = f"{uuid4().hex[:8]}-"
        """Of the names of topics, groups and transactions, since scripts share a broker."""
        self.topic_ids: dict[str, UUID] = {}
        self._versions = versions
        self._age = age
        self._connections = [Connection(address)]

    def version(self, api: str) -> int:
        served = self._versions[api]
        return max(served[0], served[-1] - self._age)

    def name(self, name: str) -> str:
        return self.prefix + name

    def note(self, step: str, answer: Any) -> None:
        assert step not in self.answers, f"two steps are called {step!r}"
        self.answers[step] = answer

    def call(self, api: str, version: int | None = None, /, **fields: Any) -> Fields:
        """A request that only sets the scene, in the newest version unless one is given."""
        version = self._versions[api][-1] if version is None else version

        def attempt() -> Fields:
            answer = self._connections[0].send(api, version, fields)()
            if answer is CLOSED:
                self._connections.insert(0, Connection(self.address))
            return answer

        return self.until(attempt, lambda answer: not errors(answer) & NOT_YET)

    def ask(self, step: str, api: str, /, **fields: Any) -> Fields:
        answer = self.call(api, self.version(api), **fields)
        self.asked.add((api, self.version(api)))
        self.note(step, answer)
        return answer

    def ask_for_own(self, step: str, api: str, listing: str, key: str, /, **fields: Any) -> None:
        """For a request whose answer lists what other scripts made too."""
        answer = self.ask(step, api, **fields)
        answer[listing] = [each for each in answer[listing] if each[key].startswith(self.prefix)]

    def begin(self, step: str, api: str, /, **fields: Any) -> Callable[[], Fields]:
        """Asks on a connection of its own, and returns what waits for the answer."""
        self._connections.append(Connection(self.address))
        receive = self._connections[-1].send(api, self.version(api), fields)
        self.asked.add((api, self.version(api)))

        def finish() -> Fields:
            self.note(step, answer := receive())
            return answer

        return finish

    def send(self, api: str, /, **fields: Any) -> None:
        """For a request that has no response."""
        self._connections[0].send(api, self.version(api), fields)

    def until(self, attempt: Callable[[], Fields], holds: Callable[[Fields], object]) -> Fields:
        deadline = time.monotonic() + TIMEOUT
        while not holds(answer := attempt()):
            assert time.monotonic() < deadline, f"{self.address} still answers {answer}"
            time.sleep(0.005)
        return answer

    def topic(self, name: str, partitions: int = 1, configs: dict[str, str] | None = None) -> str:
        """Creates a topic, and waits until it is served.

        Kafka applies its metadata in order, so every earlier change then has effect too.
        """
        name = self.name(name)
        entries = [{"name": key, "value": value} for key, value in (configs or {}).items()]
        new = {"name": name, "num_partitions": partitions, "replication_factor": 1}
        created = self.call("CreateTopics", topics=[new | {"configs": entries}])
        assert not errors(created), created
        self.topic_ids[name] = created["topics"][0]["topic_id"]
        assert self.topic_ids[name] != NO_ID
        self.aliases[self.topic_ids[name]] = f"id of {name}"
        ends = [{"partition_index": index, "timestamp": -1} for index in range(partitions)]
        topics = [{"name": name, "partitions": ends}]
        self.until(
            lambda: self.call("ListOffsets", replica_id=-1, topics=topics),
            lambda answer: not errors(answer),
        )
        return name

    def settle(self) -> None:
        """Waits until Kafka's broker has heard of all that its controller has done."""
        self.topic(f"settled-{len(self.answers)}")

    def close(self) -> None:
        for connection in self._connections:
            connection.close()
