"""Clients for the main paths that give a broker the same turns on any machine, however busy.

A client writes only while the broker sleeps, writes all at once, and then reads everything that
the write must cause. What falls into one turn therefore never depends on who is faster.
"""

import socket
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import wire
from kafka_wire import NULL_TEXT, TIMEOUT_MS, Api, array, record_batch, request, response, sized
from wire import NULL, PATIENCE, TRUE, composite, frame, read, string, text, uint

from harness import Tercet

TOPIC = "site/17/temperature"
SMALL, LARGE = b"s" * 64, b"L" * 1024
STREAM = f'[[streams]]\nname = "kept"\nfilters = ["{TOPIC}"]\n'
PLAIN_STREAM = '[[streams]]\nname = "kept"\n'
QUEUE = '[[queues]]\nname = "jobs"\n'

FALSE, UNSETTLED, ACCEPTED = b"\x42", b"\x50\x00", composite(0x24)
DURABLE_HEADER, DATA = composite(0x70, TRUE), b"\x00\x53\x75\xb0"
WINDOW = uint(2**31 - 1)

# Each step gives the number of messages that it counts for.
Steps = Iterator[int]


class Clients(ExitStack):
    def __init__(self, broker: Tercet) -> None:
        super().__init__()
        self.broker = broker

    def await_sleep(self) -> None:
        """Of every thread, so also of the kernel's workers that write for the broker."""
        deadline = time.monotonic() + PATIENCE
        while not all(map(is_asleep, Path(f"/proc/{self.broker.process.pid}/task").iterdir())):
            assert time.monotonic() < deadline, "the broker never went to sleep"
            time.sleep(0.0001)

    def send(self, connection: socket.socket, data: bytes) -> None:
        self.await_sleep()
        connection.sendall(data)

    def connect(self, protocol: str) -> socket.socket:
        connection = socket.create_connection(self.broker.address(protocol), PATIENCE)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return self.enter_context(connection)

    def mqtt(self, name: str) -> socket.socket:
        connection = self.connect("mqtt")
        connection.sendall(wire.connect(name))
        assert read(connection, 4) == wire.ACCEPTED
        return connection

    def subscriber(self, name: str, qos: int) -> socket.socket:
        return self.enter_context(wire.subscriber(self.broker.address("mqtt"), name, TOPIC, qos))


def is_asleep(thread: Path) -> bool:
    try:
        return (thread / "stat").read_text().rpartition(") ")[2].startswith("S")
    except (FileNotFoundError, ProcessLookupError):
        return True


def mqtt(clients: Clients, qos: int, subscribers: int, at_once: int) -> Steps:
    readers = [clients.subscriber(f"reader-{number}", qos) for number in range(subscribers)]
    writer, ids = clients.mqtt("writer"), range(1, at_once + 1)
    sent = b"".join(wire.publish(TOPIC, SMALL, qos, it) for it in ids)
    acknowledged = b"".join(wire.packet(0x40, it.to_bytes(2)) for it in ids) if qos else b""
    each = len(sent) // at_once
    while True:
        clients.send(writer, sent)
        assert read(writer, len(acknowledged)) == acknowledged
        for reader in readers:
            got = read(reader, len(sent))
            assert got.count(SMALL) == at_once
            if qos:
                ends = range(each - len(SMALL), len(got), each)
                clients.send(reader, b"".join(wire.packet(0x40, got[it - 2 : it]) for it in ends))
        yield at_once * max(subscribers, 1)


def kafka_produce(clients: Clients, at_once: int) -> Steps:
    connection = clients.connect("kafka")
    batch = record_batch([LARGE] * at_once, time.time_ns() // 1_000_000)
    topics = array(text("kept") + array(bytes(4) + sized(batch)))
    asked = request(Api.PRODUCE, 3, NULL_TEXT + struct.pack(">h", -1) + TIMEOUT_MS + topics)
    for offset in count(0, at_once):
        clients.send(connection, asked)
        assert response(connection).startswith(first_partition(offset))
        yield at_once


def first_partition(offset: int) -> bytes:
    """How an answer about the stream begins: no error, and then an offset."""
    return array(text("kept") + array(struct.pack(">ihq", 0, 0, offset)))


def kafka_fetch(clients: Clients, at_once: int) -> Steps:
    """Reads a few batches over and over, one to a fetch, from the broker's memory."""
    batches, producer = 8, kafka_produce(clients, at_once)
    end = sum(next(producer) for _ in range(batches))
    connection, most = clients.connect("kafka"), at_once * len(LARGE) * 3 // 2
    for step in count():
        topics = array(text("kept") + array(struct.pack(">iqi", 0, step * at_once % end, most)))
        limits = struct.pack(">iiiib", -1, 0, 1, most, 0)
        clients.send(connection, request(Api.FETCH, 4, limits + topics))
        answer = response(connection)[4:]
        assert answer.startswith(first_partition(end))
        assert answer.count(LARGE) == at_once
        yield at_once


def amqp_link(clients: Clients, receives: bool) -> socket.socket:
    connection, queue = clients.connect("amqp"), [string(b"/queues/jobs")]
    source = composite(wire.SOURCE, *(queue if receives else []))
    target = composite(wire.TARGET, *([] if receives else queue))
    name, role = (string(b"reader"), TRUE) if receives else (string(b"writer"), FALSE)
    attach = name, uint(0), role, UNSETTLED, NULL, source, target, NULL, NULL, uint(0)
    header = b"AMQP\0\1\0\0"
    begin = frame(wire.BEGIN, NULL, uint(0), WINDOW, WINDOW)
    connection.sendall(header + frame(wire.OPEN, name) + begin + frame(wire.ATTACH, *attach))
    assert read(connection, len(header)) == header
    next_frame(connection, wire.ATTACH if receives else wire.FLOW)
    if receives:
        session = uint(0), WINDOW, uint(0), WINDOW
        clients.send(connection, frame(wire.FLOW, *session, uint(0), uint(0), uint(1_000_000)))
    return connection


def next_frame(connection: socket.socket, descriptor: int) -> bytes:
    """The list and the payload of the next such frame."""
    while True:
        body = read(connection, int.from_bytes(read(connection, 4)) - 4)[4:]
        assert not body or body[2] <= wire.DISPOSITION, f"the broker ended the link: {body!r}"
        if body and body[2] == descriptor:
            return body[3:]


def last_accepted(disposition: bytes) -> int:
    assert b"\x00\x53\x24" in disposition, f"the broker did not accept: {disposition!r}"
    at, ids = (4 if disposition[0] == 0xC0 else 10), []
    for _ in ("first", "last"):
        width = {0x40: 0, 0x43: 0, 0x52: 1, 0x70: 4}[disposition[at]]
        ids.append(int.from_bytes(disposition[at + 1 : at + 1 + width]))
        at += 1 + width
    return max(ids)


def amqp_queue(clients: Clients, at_once: int) -> Steps:
    reader, writer = amqp_link(clients, receives=True), amqp_link(clients, receives=False)
    message = DURABLE_HEADER + DATA + sized(LARGE)

    def transfer(number: int) -> bytes:
        tag = b"\xa0\4" + number.to_bytes(4)
        body = composite(wire.TRANSFER, uint(0), uint(number), tag, uint(0), FALSE) + message
        return struct.pack(">IBBH", 8 + len(body), 2, 0, 0) + body

    for first in count(0, at_once):
        last = first + at_once - 1
        clients.send(writer, b"".join(map(transfer, range(first, last + 1))))
        while last_accepted(next_frame(writer, wire.DISPOSITION)) < last:
            pass
        for _ in range(at_once):
            assert next_frame(reader, wire.TRANSFER).endswith(LARGE)
        clients.send(reader, frame(wire.DISPOSITION, TRUE, uint(first), uint(last), TRUE, ACCEPTED))
        yield at_once


@dataclass(frozen=True)
class Workload:
    steps: Callable[[Clients], Steps]
    # The broker's configuration file.
    declared: str = ""


WORKLOADS = {
    "mqtt-lone-message": Workload(partial(mqtt, qos=0, subscribers=1, at_once=1)),
    "mqtt-pair-qos0": Workload(partial(mqtt, qos=0, subscribers=1, at_once=100)),
    "mqtt-pair-qos1": Workload(partial(mqtt, qos=1, subscribers=1, at_once=100)),
    "mqtt-fan-out-qos0": Workload(partial(mqtt, qos=0, subscribers=20, at_once=100)),
    "mqtt-fan-out-qos1": Workload(partial(mqtt, qos=1, subscribers=20, at_once=100)),
    "mqtt-to-stream": Workload(partial(mqtt, qos=1, subscribers=0, at_once=100), STREAM),
    "kafka-produce": Workload(partial(kafka_produce, at_once=24), PLAIN_STREAM),
    "kafka-fetch": Workload(partial(kafka_fetch, at_once=24), PLAIN_STREAM),
    "amqp-queue": Workload(partial(amqp_queue, at_once=24), QUEUE),
}
