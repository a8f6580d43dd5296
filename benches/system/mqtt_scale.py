#!/usr/bin/env python3
"""MQTT at scale: a million subscriptions, retained topics or queued messages; a reconnect storm.

The load is prebuilt MQTT 3.1.1 packets on raw sockets, and every answer is checked. Needs 3 GB free
under TMPDIR, and a hard limit of more than 10,000 open files.
"""

import argparse
import os
import random
import resource
import select
import socket
import struct
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from harness import (
    LOAD_CPU,
    RELEASE,
    ROUNDS,
    Tercet,
    cpu_ns,
    disk_read_mib,
    peak_mib,
    resident_mib,
    tercet,
)

PATIENCE = 60
DRAIN_SECONDS = 300
FEW = 1000
SUBSCRIBERS = 100
WINDOW = 5000
PAYLOAD = b"x" * 32
TOPIC = b"site/%04d/hall/%03d/temp"
FILTERS = {"exact": TOPIC, "wildcard": b"site/%04d/+/%03d/#"}
RETAIN, QOS_1 = 0x01, 0x02
RESET_ON_CLOSE = struct.pack("ii", 1, 0)


@dataclass(frozen=True)
class Setup:
    binary: Path
    shrink: int

    @property
    def million(self) -> int:
        return 1_000_000 // self.shrink

    @contextmanager
    def broker(self) -> Iterator[Tercet]:
        with (
            tempfile.TemporaryDirectory() as directory,
            tercet(Path(directory, "data"), self.binary) as broker,
        ):
            yield broker
        os.sync()


def packet(first_byte: int, body: bytes) -> bytes:
    head, length = [first_byte], len(body)
    while length > 127:
        length, digit = divmod(length, 128)
        head.append(digit | 128)
    return bytes([*head, length]) + body


def string(text: bytes) -> bytes:
    return len(text).to_bytes(2) + text


def connect(client: bytes, durable: bool = False) -> bytes:
    return packet(0x10, b"\0\4MQTT\4" + bytes([0 if durable else 2, 0, 0]) + string(client))


def connack(session_present: bool) -> bytes:
    return packet(0x20, bytes([session_present, 0]))


def subscribe(filters: Sequence[bytes], qos: int) -> bytes:
    return packet(0x82, b"\0\1" + b"".join(string(each) + bytes([qos]) for each in filters))


def suback(count: int, qos: int) -> bytes:
    return packet(0x90, b"\0\1" + bytes([qos]) * count)


def exchange(client: socket.socket, request: bytes, answer: bytes) -> None:
    client.sendall(request)
    received = b""
    while len(received) < len(answer) and (part := client.recv(len(answer) - len(received))):
        received += part
    assert received == answer, f"expected {answer[:20]!r}, and got {received[:20]!r}"


def join(broker: Tercet, name: bytes, durable: bool = False, known: bool = False) -> socket.socket:
    client = socket.create_connection(broker.address("mqtt"), PATIENCE)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    exchange(client, connect(name, durable), connack(known))
    return client


def ready(poller: select.epoll) -> list[int]:
    events = poller.poll(PATIENCE)
    assert events, "the broker fell silent"
    return [fd for fd, _ in events]


def watching(stack: ExitStack, clients: Sequence[socket.socket]) -> select.epoll:
    poller = stack.enter_context(select.epoll())
    for client in clients:
        poller.register(stack.enter_context(client), select.EPOLLIN)
    return poller


def read_bytes(poller: select.epoll, count: int) -> None:
    while count > 0:
        for fd in ready(poller):
            part = os.read(fd, 1 << 16)
            assert part, "the broker closed a subscriber"
            count -= len(part)
    assert count == 0, "more came than was sent"


def windows(topics: int, publishes: int, flags: int) -> list[bytes]:
    """QoS 0 publishes that go round the topics in a random order."""
    order = random.Random(0).sample(range(topics), topics)
    head = packet(0x30 | flags, string(TOPIC % (0, 0)) + PAYLOAD)[:4]
    packets = [head + TOPIC % divmod(number, 1000) + PAYLOAD for number in order]
    packets *= publishes // topics
    return [b"".join(packets[start : start + WINDOW]) for start in range(0, len(packets), WINDOW)]


# Sends one window of publishes, and waits until the broker has dealt with it.
Send = Callable[[bytes], None]


def compare(what: str, setup: Setup, flags: int, fill: Callable[[Tercet, int], Send]) -> None:
    """Rounds alternate between a broker with few of something and one with many."""
    same, spread = (windows(topics, setup.million, flags) for topics in (FEW, setup.million))

    def ns_each(broker: Tercet, send: Send, load: list[bytes]) -> float:
        before = cpu_ns(broker.process.pid)
        for window in load:
            send(window)
        return (cpu_ns(broker.process.pid) - before) / setup.million

    with setup.broker() as small, setup.broker() as large:
        few, many = (small, fill(small, FEW)), (large, fill(large, setup.million))
        cases = [(*few, same), (*many, same), (*many, spread)]
        rounds = [[ns_each(*case) for case in cases] for _ in range(ROUNDS)]
        base, hot, cold = (median(column) for column in zip(*rounds, strict=True))
        print(
            f"{what}: {base:.0f} ns a publish with {FEW:,}; with {setup.million:,},"
            f" {hot:.0f} ns to the same topics ({hot / base:.2f}x)"
            f" and {cold:.0f} ns over all ({cold / base:.2f}x),"
            f" in {resident_mib(large.process.pid):.0f} MiB"
        )


def compare_subscriptions(setup: Setup, kind: str) -> None:
    """Each publish matches one subscription, and both brokers have as many subscribers."""

    def fill(broker: Tercet, count: int) -> Send:
        clients = [join(broker, b"subscriber%d" % n) for n in range(SUBSCRIBERS)]
        for first, client in enumerate(clients):
            filters = [FILTERS[kind] % divmod(n, 1000) for n in range(first, count, SUBSCRIBERS)]
            exchange(client, subscribe(filters, 0), suback(len(filters), 0))
        poller, publisher = (
            watching(stack, clients),
            stack.enter_context(join(broker, b"publisher")),
        )

        def send(window: bytes) -> None:
            publisher.sendall(window)
            read_bytes(poller, len(window))

        return send

    with ExitStack() as stack:
        compare(f"{kind} subscriptions", setup, 0, fill)


def subscriptions(setup: Setup) -> None:
    for kind in FILTERS:
        compare_subscriptions(setup, kind)


def retained(setup: Setup) -> None:
    """Each publish replaces a retained message. A window ends with one that awaits a sync."""
    fence = packet(0x30 | QOS_1 | RETAIN, string(TOPIC % (0, 0)) + b"\0\1" + PAYLOAD)

    def fill(broker: Tercet, count: int) -> Send:
        publisher = stack.enter_context(join(broker, b"publisher"))

        def send(window: bytes) -> None:
            exchange(publisher, window + fence, packet(0x40, b"\0\1"))

        load = windows(count, count, RETAIN)
        for window in load:
            send(window)
        with ExitStack() as reading:
            reader = join(broker, b"reader")
            exchange(reader, subscribe([b"site/#"], 0), suback(1, 0))
            read_bytes(watching(reading, [reader]), sum(map(len, load)))
        return send

    with ExitStack() as stack:
        compare("retained topics", setup, RETAIN, fill)


def queued(session: int, number: int, packet_id: bytes) -> bytes:
    """A QoS 1 PUBLISH of 1 KiB whose payload tells which it is."""
    return (
        b"\x32\x8f\x08\0\x0bdevice/%04d%b" % (session, packet_id)
        + b"%04d%04d" % (session, number) * 128
    )


def drain(broker: Tercet, sessions: int, each: int) -> int:
    """How many messages come in `DRAIN_SECONDS`. Fails unless each is whole and in order."""
    deadline = time.monotonic() + DRAIN_SECONDS
    size, id_at = len(queued(0, 0, b"id")), queued(0, 0, b"id").index(b"id")
    with ExitStack() as stack:
        clients = [join(broker, b"device%d" % n, durable=True, known=True) for n in range(sessions)]
        poller = watching(stack, clients)
        unfinished = {client.fileno(): (n, 0, b"") for n, client in enumerate(clients)}
        while unfinished and time.monotonic() < deadline:
            for fd in ready(poller):
                session, number, data = unfinished.pop(fd)
                part = clients[session].recv(1 << 18)
                assert part, "the broker closed a device"
                data, acks = data + part, []
                for start in range(0, len(data) - size + 1, size):
                    packet_id = data[start + id_at : start + id_at + 2]
                    assert data.startswith(queued(session, number, packet_id), start)
                    acks.append(b"\x40\2" + packet_id)
                    number += 1
                clients[session].sendall(b"".join(acks))
                if number < each:
                    unfinished[fd] = (session, number, data[len(acks) * size :])
    return sessions * each - sum(each - number for _, number, _ in unfinished.values())


def backlog(setup: Setup) -> None:
    sessions, each = 1000, 1000 // setup.shrink
    ids = [(n + 1).to_bytes(2) for n in range(sessions)]
    acks = b"".join(packet(0x40, packet_id) for packet_id in ids)
    with setup.broker() as broker, join(broker, b"publisher") as publisher:
        for n in range(sessions):
            with join(broker, b"device%d" % n, durable=True) as device:
                exchange(device, subscribe([b"device/%04d" % n], 1), suback(1, 1))
        pid = broker.process.pid
        before, began = resident_mib(pid), time.monotonic()
        for number in range(each):
            exchange(publisher, b"".join(queued(n, number, ids[n]) for n in range(sessions)), acks)
        after, filled = resident_mib(pid), time.monotonic()
        print(
            f"{sessions * each:,} messages of 1 KiB queued for {sessions:,} sessions in"
            f" {filled - began:.1f} s: {before:.1f} MiB resident before, {after:.1f} MiB after"
            f" ({after - before:+.1f}), {peak_mib(pid):.1f} MiB at most"
        )
        busy, read = cpu_ns(pid), disk_read_mib(pid)
        count = drain(broker, sessions, each)
        print(
            f"{count:,} drained in {time.monotonic() - filled:.1f} s:"
            f" {(cpu_ns(pid) - busy) / 1e9:.1f} s of broker CPU,"
            f" {disk_read_mib(pid) - read:,.0f} MiB read, {peak_mib(pid):.1f} MiB resident at most"
        )
        assert count == sessions * each, "the drain did not finish"


def storm(broker: Tercet, count: int, durable: bool, known: bool) -> tuple[float, float, float]:
    """Seconds until the last SUBACK, and the CPU seconds of the broker and of the load in them."""
    # What each client awaits and then sends, last first. The first wait is for its socket.
    scripts = [
        [
            (suback(1, 1), b""),
            (connack(known), subscribe([b"device/%d/#" % n], 1)),
            (b"", connect(b"device%d" % n, durable)),
        ]
        for n in range(count)
    ]
    clients = [socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK) for _ in scripts]
    unfinished = {client.fileno(): script for client, script in zip(clients, scripts, strict=True)}
    target, pid = broker.address("mqtt"), broker.process.pid
    with select.epoll() as poller:
        began, broker_before, load_before = time.monotonic(), cpu_ns(pid), time.process_time()
        for client in clients:
            client.connect_ex(target)
            poller.register(client, select.EPOLLOUT)
        while unfinished:
            for fd in ready(poller):
                answer, request = unfinished[fd].pop()
                if answer:
                    assert os.read(fd, 64) == answer
                else:
                    poller.modify(fd, select.EPOLLIN)
                if request:
                    os.write(fd, request)
                else:
                    del unfinished[fd]
        seconds, load = time.monotonic() - began, time.process_time() - load_before
        busy = (cpu_ns(pid) - broker_before) / 1e9
    for client in clients:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        client.close()
    return seconds, busy, load


def reconnect(setup: Setup) -> None:
    count = 10_000 // setup.shrink
    for kind, durable in [("clean", False), ("durable", True)]:
        with setup.broker() as broker:
            first = storm(broker, count, durable, known=False)[0]
            rounds = sorted(storm(broker, count, durable, known=durable) for _ in range(ROUNDS))
        seconds, busy, load = rounds[ROUNDS // 2]
        print(
            f"{count:,} {kind} sessions reconnect and resubscribe in {seconds:.2f} s"
            f" (slowest {rounds[-1][0]:.2f} s, first connection {first:.2f} s);"
            f" CPU: broker {busy:.2f} s, load {load:.2f} s"
        )


BENCHMARKS = {each.__name__: each for each in (subscriptions, retained, reconnect, backlog)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", nargs="?", type=Path, default=RELEASE / "tercet")
    parser.add_argument("--only", choices=BENCHMARKS, action="append", help="run just this one")
    parser.add_argument("--shrink", type=int, choices=[1, 10, 100], default=1, help="divide sizes")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {LOAD_CPU})
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for name in arguments.only or BENCHMARKS:
        BENCHMARKS[name](Setup(arguments.binary.resolve(), arguments.shrink))


if __name__ == "__main__":
    main()
