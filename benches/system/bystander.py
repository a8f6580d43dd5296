"""A client with no part in a load, which times its own messages and `/healthz` meanwhile."""

import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from multiprocessing.connection import Connection
from statistics import quantiles

import wire

from harness import Tercet

PAUSE = 0.002
MESSAGES_FOR_EACH_CHECK = 50


@dataclass
class Times:
    """In milliseconds."""

    messages: list[float] = field(default_factory=list)
    health: list[float] = field(default_factory=list)

    @property
    def p99(self) -> float:
        return quantiles(self.messages, n=100)[-1]


def _watch(mqtt: wire.Address, http: wire.Address, parent: Connection) -> None:
    times, message = Times(), wire.publish("bystander", bytes(64))
    live, prober = wire.subscriber(mqtt, "bystander", "bystander"), HTTPConnection(*http)
    parent.send(None)
    while not parent.poll(PAUSE):
        began = time.monotonic()
        if len(times.health) * MESSAGES_FOR_EACH_CHECK <= len(times.messages):
            prober.request("GET", "/healthz")
            assert b"alive" in prober.getresponse().read()
            times.health.append((time.monotonic() - began) * 1000)
        else:
            live.sendall(message)
            assert wire.read(live, len(message)) == message
            times.messages.append((time.monotonic() - began) * 1000)
    parent.send(times)


@contextmanager
def bystander(broker: Tercet) -> Iterator[Times]:
    """In a process of its own. The times are there once the block has ended."""
    (ours, theirs), times = multiprocessing.Pipe(), Times()
    arguments = broker.address("mqtt"), broker.address("http"), theirs
    multiprocessing.Process(target=_watch, args=arguments, daemon=True).start()
    theirs.close()
    ours.recv()
    yield times
    ours.send(None)
    measured = ours.recv()
    times.messages, times.health = measured.messages, measured.health
