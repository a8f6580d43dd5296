"""Thin wrappers that make each outside client send and receive one kind of `Message`.

A wrapper writes each field where the mapping between protocols puts it, and reads it from there.
Each call returns once the broker has answered, or fails after `TIMEOUT`.
"""

import random
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Self

# Seconds. It is only ever waited out by a test that fails.
TIMEOUT = 20.0

Headers = list[tuple[str, str]]


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, _, port = text.rpartition(":")
        return cls(host, int(port))

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def free_addresses(count: int) -> list[Address]:
    """For servers that cannot pick their own ports.

    They are below the ports that the kernel hands out, so no test that runs meanwhile takes them.
    """
    found: list[Address] = []
    for port in random.sample(range(20_000, 32_000), 100):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)) as probe:
            found.append(Address(*probe.getsockname()))
        if len(found) == count:
            return found
    raise AssertionError("no port is free")


@dataclass(frozen=True)
class Message:
    topic: str
    payload: bytes
    headers: Headers = field(default_factory=list)
    id: str | None = None
    key: bytes | None = None
    timestamp: int | None = None
    """In ms since the epoch."""
    content_type: str | None = None
    utf8: bool = False
    correlation: bytes | None = None
    reply_to: str | None = None
    """As MQTT writes it."""
    retain: bool = False
    expires_at: int | None = field(default=None, compare=False)
    """In ms since the epoch. MQTT keeps it only to the second."""
    client: str | None = field(default=None, compare=False)
    """Who published it, as a reader is told."""


def now() -> int:
    return time.time_ns() // 1_000_000


def split_headers(received: Iterable[tuple[str, str]]) -> tuple[Headers, dict[str, str]]:
    """The application's headers, and the first value of each `mq.*` header."""
    headers: Headers = []
    fields: dict[str, str] = {}
    for name, value in received:
        if name.startswith("mq."):
            fields.setdefault(name, value)
        else:
            headers.append((name, value))
    return headers, fields
