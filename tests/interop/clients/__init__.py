"""Thin wrappers that make each outside client send and receive one kind of `Message`.

A wrapper writes each field where the mapping between protocols puts it, and reads it from there.
Each call returns once the broker has answered, or fails after `TIMEOUT`.
"""

import socket
from collections.abc import Iterable
from contextlib import ExitStack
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
    """For servers that cannot pick their own ports."""
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [Address(*probe.getsockname()) for probe in probes]


@dataclass(frozen=True)
class Message:
    topic: str
    payload: bytes
    headers: Headers = field(default_factory=list)
    id: str | None = None
    key: bytes | None = None
    timestamp: int | None = None
    """In ms since the epoch."""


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
