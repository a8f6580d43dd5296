"""One interface to every MQTT client library: a `Device` is a process that holds one connection.

Each library has a small program that leaves its settings alone unless a test names one. Its
argument is the JSON of the connection: `host`, `port`, `websocket`, `version` (4 or 5), `id`,
`durable`, `aliases` (how many the broker may set), `will` (a message, or null) and, for Tercet's
client alone, `will_delay`. It reads and writes one JSON object on each line, and disconnects when
its input ends.

    in   {"do": "publish", ...a message}
    in   {"do": "subscribe", "filter", "qos", "identifier"}
    in   {"do": "unsubscribe", "filter"}
    out  {"event": "connected", "session_present"}
    out  {"event": "done"}, with "granted" for a subscription, once the broker has answered
    out  {"event": "message", ...a message}

A message has the fields of `Publish`, where null is the same as absent, and may have an `alias`.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from queue import Queue
from typing import Any

from clients import TIMEOUT, Address, Headers
from clients.java import java_command
from clients.rust import ROOT, rust_example

PROGRAMS = Path(__file__).with_name("programs")


@dataclass(frozen=True)
class Publish:
    topic: str
    payload: str
    qos: int = 1
    retain: bool = False
    content_type: str | None = None
    response_topic: str | None = None
    correlation_data: str | None = None
    expiry: int | None = None
    user_properties: Headers = field(default_factory=list)
    identifiers: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Library:
    name: str
    command: Callable[[], list[str]]
    websocket: bool = False
    manages_aliases: bool = False
    """It sets and resolves topic aliases itself. Otherwise that is the application's job."""


def _mqtt_js() -> list[str]:
    return ["node", str(PROGRAMS / "mqtt_js.cjs")]


PAHO = Library("paho", lambda: [sys.executable, str(PROGRAMS / "paho_mqtt.py")])
MQTT_JS = Library("mqtt_js", _mqtt_js, manages_aliases=True)
MQTT_JS_WEBSOCKET = Library("mqtt_js_websocket", _mqtt_js, websocket=True, manages_aliases=True)
HIVEMQ = Library("hivemq", lambda: java_command("HiveMq"), manages_aliases=True)
RUMQTTC = Library("rumqttc", lambda: [rust_example("interop_device"), "rumqttc"])
TERCET = Library("tercet", lambda: [rust_example("interop_device"), "tercet"], manages_aliases=True)
LIBRARIES = [PAHO, MQTT_JS, MQTT_JS_WEBSOCKET, HIVEMQ, RUMQTTC, TERCET]


class Device:
    """Devices that are given one `inbox` pool their messages, each beside its receiver's id."""

    def __init__(
        self,
        library: Library,
        address: Address,
        version: int,
        client_id: str,
        durable: bool = False,
        will: Publish | None = None,
        will_delay: int = 0,
        aliases: int = 0,
        inbox: Queue[tuple[str, Publish]] | None = None,
    ) -> None:
        self.inbox: Queue[tuple[str, Publish]] = inbox or Queue()
        self._id = client_id
        self._replies: Queue[dict[str, Any]] = Queue()
        self._sets_aliases = aliases > 0 and not library.manages_aliases
        self._own_aliases: dict[str, int] = {}
        self._is_killed = False
        connection = {
            **address._asdict(),
            "websocket": library.websocket,
            "version": version,
            "id": client_id,
            "durable": durable,
            "aliases": aliases,
            "will": will and asdict(will),
            "will_delay": will_delay,
        }
        self._process = subprocess.Popen(
            [*library.command(), json.dumps(connection)],
            env={**os.environ, "NODE_PATH": str(ROOT / "target/interop/node/node_modules")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        try:
            self.session_present: bool = self._expect("connected")["session_present"]
        except BaseException:
            self.kill()
            raise

    def _read(self) -> None:
        assert self._process.stdout is not None
        topics: dict[int, str] = {}
        for line in self._process.stdout:
            event = {name: value for name, value in json.loads(line).items() if value is not None}
            if event["event"] != "message":
                self._replies.put(event)
                continue
            del event["event"]
            if alias := event.pop("alias", None):
                event["topic"] = topics[alias] = event["topic"] or topics[alias]
            event["user_properties"] = [tuple(pair) for pair in event.get("user_properties", [])]
            self.inbox.put((self._id, Publish(**event)))
        self._replies.put({"event": "ended"})

    def next_event(self) -> dict[str, Any]:
        return self._replies.get(timeout=TIMEOUT)

    def _expect(self, kind: str) -> dict[str, Any]:
        """A library that reconnects by itself thus hides no connection that the broker dropped."""
        event = self.next_event()
        assert event["event"] == kind, f"{self._id} waited for {kind!r}, and got {event}"
        return event

    def _send(self, **command: object) -> None:
        assert self._process.stdin is not None
        self._process.stdin.write(json.dumps(command).encode() + b"\n")
        self._process.stdin.flush()

    def begin_publish(self, message: Publish) -> None:
        fields = asdict(message)
        if self._sets_aliases:
            if message.topic in self._own_aliases:
                fields["topic"] = ""
            fields["alias"] = self._own_aliases.setdefault(
                message.topic, len(self._own_aliases) + 1
            )
        self._send(do="publish", **fields)

    def publish(self, *messages: Publish) -> None:
        for message in messages:
            self.begin_publish(message)
            self._expect("done")

    def subscribe(self, topic_filter: str, qos: int = 2, identifier: int | None = None) -> None:
        self._send(do="subscribe", filter=topic_filter, qos=qos, identifier=identifier)
        assert self._expect("done")["granted"] == qos

    def unsubscribe(self, topic_filter: str) -> None:
        self._send(do="unsubscribe", filter=topic_filter)
        self._expect("done")

    def receive(self, timeout: float = TIMEOUT) -> Publish:
        return self.inbox.get(timeout=timeout)[1]

    def kill(self) -> None:
        """The connection ends with no DISCONNECT."""
        self._is_killed = True
        self._process.kill()
        self._finish()

    def _finish(self) -> int:
        assert self._process.stdin is not None
        self._process.stdin.close()
        try:
            return self._process.wait(TIMEOUT)
        finally:
            self._process.kill()
            self._reader.join()

    def close(self) -> None:
        assert self._is_killed or self._finish() == 0, f"{self._id} did not end cleanly"
