#!/usr/bin/env python3
"""Connections of every kind come and go for half an hour, while memory and descriptors are watched.

Each has a name that no other had, does a little work, and ends with a close or a reset.
Needs `openssl`.
"""

import argparse
import os
import random
import socket
import ssl
import struct
import subprocess
import tempfile
import time
from collections import deque
from pathlib import Path
from statistics import median

import wire
from wire import (
    ATTACH,
    BEGIN,
    FLOW,
    NULL,
    OPEN,
    SOURCE,
    TARGET,
    TRUE,
    composite,
    frame,
    string,
    uint,
)

from harness import LOAD_CPU, Tercet, make_certificate, resident_mib, tercet

OPEN_AT_ONCE = 500
SAMPLES, ROWS = 180, 6
PAYLOAD = bytes(1024)


class Visitors:
    def __init__(self, broker: Tercet, certificate: Path) -> None:
        self.broker, self.tls = broker, ssl.create_default_context(cafile=certificate)

    def _ask(self, listener: str, request: bytes, until: bytes) -> socket.socket:
        connection = socket.create_connection(self.broker.address(listener), wire.PATIENCE)
        if listener.endswith("tls"):
            connection = self.tls.wrap_socket(connection, server_hostname="localhost")
        connection.sendall(request)
        answer = b""
        while until not in answer:
            more = connection.recv(1 << 16)
            assert more, f"{listener} closed the connection after {answer!r}"
            answer += more
        return connection

    def _mqtt(self, listener: str, name: str, greeting: bytes) -> socket.socket:
        work = wire.subscribe(f"own/{name}/+", 1) + wire.publish(f"soak/{name}", PAYLOAD, 1)
        work += wire.publish(f"own/{name}/x", b"echo")
        return self._ask(listener, greeting + work, b"echo")

    def clean(self, name: str) -> socket.socket:
        return self._mqtt("mqtt", name, wire.connect(name))

    def stored(self, name: str) -> socket.socket:
        return self._mqtt("mqtt", name, wire.connect(name, is_clean=False))

    def logged_in(self, name: str) -> socket.socket:
        return self._mqtt("mqtt-tls", name, wire.connect(name, "pencil", user="device"))

    def refused(self, name: str) -> socket.socket:
        return self._ask("mqtt", wire.connect(name, "wrong"), b"\x20\x02")

    def unfinished(self, name: str) -> socket.socket:
        return self._ask("mqtt", wire.connect(name)[:-1], b"")

    def kafka(self, name: str) -> socket.socket:
        metadata = struct.pack(">hhi", 3, 1, 0) + wire.text(name) + struct.pack(">i", -1)
        return self._ask("kafka", len(metadata).to_bytes(4) + metadata, b"soak")

    def amqp(self, name: str) -> socket.socket:
        """Takes messages from the queue, settled."""
        ends = composite(SOURCE, string(b"/queues/jobs")), composite(TARGET)
        opening = b"AMQP\0\1\0\0" + frame(OPEN, string(name.encode()))
        opening += frame(BEGIN, NULL, uint(0), uint(100), uint(100))
        opening += frame(ATTACH, string(b"jobs"), uint(0), TRUE, b"\x50\x01", NULL, *ends)
        opening += frame(FLOW, *map(uint, (0, 100, 0, 100, 0, 0, 10)))
        return self._ask("amqp", opening, b"/queues/jobs")

    def http(self, name: str) -> socket.socket:
        return self._ask("http", f"GET /metrics?{name} HTTP/1.1\r\n\r\n".encode(), b"200 OK")


def leave(connection: socket.socket, chance: random.Random) -> None:
    if chance.random() < 0.5:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def soak(broker: Tercet, visitors: Visitors, minutes: float, rate: float) -> None:
    kinds = [visitors.clean, visitors.stored, visitors.logged_in, visitors.refused]
    kinds += [visitors.unfinished, visitors.kafka, visitors.amqp, visitors.http]
    pid, chance, began, count = broker.process.pid, random.Random(0), time.monotonic(), 0
    present: deque[socket.socket] = deque()
    print("| Until minute | Connections | Resident | Descriptors |\n" + "|---" * 4 + "|")
    for row in range(ROWS):
        memory, descriptors = [], []
        for sample in range(row * SAMPLES // ROWS + 1, (row + 1) * SAMPLES // ROWS + 1):
            while (now := time.monotonic() - began) < minutes * 60 * sample / SAMPLES:
                time.sleep(max(0, count / rate - now))
                present.append(kinds[count % len(kinds)](f"visitor-{count}"))
                count += 1
                if len(present) > OPEN_AT_ONCE:
                    leave(present.popleft(), chance)
            memory.append(resident_mib(pid))
            descriptors.append(len(os.listdir(f"/proc/{pid}/fd")))
        print(
            f"| {minutes * (row + 1) / ROWS:g} | {count:,} | {median(memory):.1f} MiB "
            f"| {median(descriptors):.0f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--rate", type=float, default=200, help="connections a second")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {LOAD_CPU})
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        flags = ["--mqtt=tls://0", *make_certificate(directory), "--allow-anonymous=loopback"]
        # A small budget lets storage's buffers reach their bounds within the first minutes.
        flags += ["--memory=128MiB", "--mqtt-max-session-expiry=10s"]
        with tercet(directory / "data", flags=flags) as broker:
            add = [str(broker.binary), "user", "add", "device", "--http", broker.addresses["http"]]
            subprocess.run(add, input=b"pencil", check=True, stdout=subprocess.DEVNULL)
            sizes = "retention.bytes=16000000", "segment.bytes=4000000"
            broker.create_stream("soak", "mq.filters=soak/#", *sizes)
            broker.manage("queue", "create", "jobs", "--filter=soak/#")
            visitors = Visitors(broker, directory / "broker.pem")
            soak(broker, visitors, arguments.minutes, arguments.rate)


if __name__ == "__main__":
    main()
