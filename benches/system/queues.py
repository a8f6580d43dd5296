#!/usr/bin/env python3
"""A long queue beside a short one: memory, the rate of draining, and the disk one message keeps.

The load generator fills a queue over AMQP. A consumer on a raw socket drains it, and checks that
each message comes once and in order. Needs 7 GB free under TMPDIR.
"""

import argparse
import os
import socket
import struct
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from wire import (
    ATTACH,
    BEGIN,
    DISPOSITION,
    FLOW,
    NULL,
    OPEN,
    PATIENCE,
    SOURCE,
    TARGET,
    TRUE,
    composite,
    frame,
    string,
    uint,
)

from harness import LOAD_CPU, Tercet, cpu_ns, loadgen, peak_mib, resident_mib, tercet

SIZE = 1024
LONG, SHORT = 5_000_000, 50_000
SHORT_ROUNDS = 5
CREDIT = 10_000
WINDOW = 2**31 - 1
ACCEPTED, UNSETTLED = 0x24, b"\x50\x00"


class Consumer:
    """Receives from the queue `jobs`, on a connection of its own."""

    def __init__(self, broker: Tercet) -> None:
        self.socket = socket.create_connection(broker.address("amqp"), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.received, self.unread = 0, b""
        ends = composite(SOURCE, string(b"/queues/jobs")), composite(TARGET)
        self.socket.sendall(
            b"AMQP\0\1\0\0"
            + frame(OPEN, string(b"consumer"))
            + frame(BEGIN, NULL, uint(0), uint(WINDOW), uint(WINDOW))
            + frame(ATTACH, string(b"link"), uint(0), TRUE, UNSETTLED, NULL, *ends)
        )
        assert self.socket.recv(8) == b"AMQP\0\1\0\0"

    def take(self, count: int, accepts: bool = True) -> None:
        """Fails unless they are what one run of the load generator sent, from its first on."""
        first, length = self.received, struct.Struct(">I").unpack_from
        while (left := first + count - self.received) > 0:
            before = self.received
            link = uint(0), uint(before), uint(min(left, CREDIT))
            session = uint(before), uint(WINDOW), uint(0), uint(WINDOW)
            self.socket.sendall(frame(FLOW, *session, *link))
            part = self.socket.recv(1 << 20)
            assert part, "the broker closed the consumer"
            data, at, number = self.unread + part, 0, before - first
            while at + 4 <= len(data) and (end := at + length(data, at)[0]) <= len(data):
                if end - at > SIZE:
                    assert length(data, end - SIZE + 4)[0] == number, "a message is out of order"
                    number += 1
                at = end
            self.received, self.unread = first + number, data[at:]
            if accepts and self.received > before:
                taken = uint(before), uint(self.received - 1)
                self.socket.sendall(frame(DISPOSITION, TRUE, *taken, TRUE, composite(ACCEPTED)))


@contextmanager
def broker_with_queue() -> Iterator[tuple[Tercet, Path]]:
    with tempfile.TemporaryDirectory() as directory, tercet(Path(directory, "data")) as broker:
        broker.manage("queue", "create", "jobs", "--filter=jobs/0", "--when-full=refuse")
        yield broker, Path(directory, "data")
    os.sync()


def fill(broker: Tercet, count: int) -> None:
    loadgen(
        *("--from", broker.url("amqp"), "--topic=jobs", "--publishers=1", "--subscribers=0"),
        *("--size", SIZE, "--count", count, "--in-flight=1000", "--patience=60s"),
    )


@dataclass(frozen=True)
class Drain:
    per_second: float
    cpu_ns: float

    def __str__(self) -> str:
        return f"{self.per_second:,.0f} a second, {self.cpu_ns:,.0f} ns of broker CPU each"


def drain(broker: Tercet, count: int) -> Drain:
    consumer, pid = Consumer(broker), broker.process.pid
    with consumer.socket:
        began, busy = time.monotonic(), cpu_ns(pid)
        consumer.take(count)
        return Drain(count / (time.monotonic() - began), (cpu_ns(pid) - busy) / count)


def short_drains(broker: Tercet) -> Iterator[Drain]:
    for _ in range(SHORT_ROUNDS):
        fill(broker, SHORT)
        yield drain(broker, SHORT)


def length(count: int) -> None:
    """Short queues are drained before and after the long one, so that drift shows in neither."""
    with broker_with_queue() as (small, _), broker_with_queue() as (large, _):
        pid, began = large.process.pid, time.monotonic()
        before = resident_mib(pid)
        fill(large, count)
        print(
            f"{count:,} messages of 1 KiB queued in {time.monotonic() - began:.0f} s:"
            f" {before:.1f} MiB resident before, {resident_mib(pid) - before:+.1f} after,"
            f" {peak_mib(pid) - before:+.1f} at most"
        )
        shorts = list(short_drains(small))
        long = drain(large, count)
        shorts += short_drains(small)
        short = Drain(median(d.per_second for d in shorts), median(d.cpu_ns for d in shorts))
        print(f"a queue of {SHORT:,} drains at {short}")
        print(
            f"a queue of {count:,} drains at {long}: {long.per_second / short.per_second:.2f} of"
            f" that rate, {peak_mib(pid) - before:+.1f} MiB resident at most"
        )


def segments_mib(data_dir: Path) -> float:
    return sum(entry.stat().st_size for entry in os.scandir(data_dir / "segments")) / 2**20


def held(count: int) -> None:
    with broker_with_queue() as (broker, data_dir):
        fill(broker, 1)
        holder = Consumer(broker)
        with holder.socket:
            holder.take(1, accepts=False)
            fill(broker, count)
            full = segments_mib(data_dir)
            drain(broker, count)
            time.sleep(3)
            print(
                f"behind one unacknowledged message, {count:,} take {full:,.0f} MiB of segments,"
                f" and {segments_mib(data_dir):,.0f} MiB are left 3 s after they are drained"
            )
        again = Consumer(broker)
        with again.socket:
            again.take(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrink", type=int, choices=[1, 5, 50], default=1, help="divide sizes")
    shrink = parser.parse_args().shrink
    os.sched_setaffinity(0, {LOAD_CPU})
    length(LONG // shrink)
    held(LONG // 5 // shrink)


if __name__ == "__main__":
    main()
