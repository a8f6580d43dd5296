#!/usr/bin/env python3
"""Fast publishers flood 1,000 subscribers that never read, under a memory budget of 256 MiB."""

import argparse
import os
import re
import selectors
import socket
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import wire
from bystander import bystander

from harness import LOAD_CPU, allow_open_files, peak_mib, tercet

BUDGET = "256MiB"
SUBSCRIBERS, PUBLISHERS = 1000, 4


@dataclass
class Shape:
    size: int
    qos: int
    topics: int


SHAPES = [
    Shape(size, qos, topics)
    for topics, sizes in ((1, (64, 1024, 65_536)), (SUBSCRIBERS, (1024, 65_536)))
    for size in sizes
    for qos in (0, 1)
]


def flood(address: wire.Address, shape: Shape, seconds: float) -> int:
    """Returns the bytes that the broker's sockets took."""
    payload, count = bytes(shape.size), max(shape.topics, (1 << 20) // shape.size)
    lap = memoryview(
        b"".join(
            wire.publish(f"flood/{n % shape.topics}", payload, shape.qos, n + 1)
            for n in range(count)
        )
    )
    ready, sent = selectors.DefaultSelector(), {}
    for number in range(PUBLISHERS):
        publisher = wire.subscriber(address, f"publisher-{number}", "nothing")
        publisher.setblocking(False)
        ready.register(publisher, selectors.EVENT_READ | selectors.EVENT_WRITE, publisher)
        sent[publisher] = 0
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        for key, events in ready.select(0.1):
            if events & selectors.EVENT_READ:
                assert key.data.recv(1 << 16), "a publisher was closed"
            if events & selectors.EVENT_WRITE:
                at = sent[key.data] % len(lap)
                sent[key.data] += key.data.send(lap[at : at + (1 << 16)])
    return sum(sent.values())


def measure(directory: Path, shape: Shape, seconds: float) -> str:
    with tercet(directory / "data", flags=[f"--memory={BUDGET}"]) as broker:
        address = broker.address("mqtt")
        stuck: list[socket.socket] = [
            wire.subscriber(address, f"stuck-{n}", f"flood/{n % shape.topics}", shape.qos)
            for n in range(SUBSCRIBERS)
        ]
        with bystander(broker) as times:
            # The bystander shares this CPU, and must not wait for it.
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
            sent = flood(address, shape, seconds)
        peak = peak_mib(broker.process.pid)
        named = len(set(re.findall(r"stuck-\d+", broker.log.read_text())))
    for connection in stuck:
        connection.close()
    return (
        f"| {shape.topics:,} | {shape.size:,} | {shape.qos} | {sent / seconds / 1e6:.0f} MB/s "
        f"| {peak:.0f} MiB | {named:,} | {times.p99:.1f} ms | {max(times.messages):.0f} ms |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--shape", type=int, action="append", help="a row, counted from 0")
    arguments = parser.parse_args()
    allow_open_files()
    os.sched_setaffinity(0, {LOAD_CPU})
    print("| Topics | Bytes | QoS | Published | Peak resident | Named | Other's p99 | Worst |")
    print("|---" * 8 + "|")
    for row in arguments.shape or range(len(SHAPES)):
        # In a process of its own, whose priority ends with it.
        with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1) as worker:
            job = worker.submit(measure, Path(directory), SHAPES[row], arguments.seconds)
            print(job.result(), flush=True)


if __name__ == "__main__":
    main()
