"""Peers that the race does not install: one that runs already, or one that a command starts."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import BROKER_CPU
from peers.entrant import AMQP, KAFKA, MQTT, MQTT_5, BrokerError, Entrant, Serving, loopback
from peers.process import free_ports, running


class Joined(Entrant):
    settings = "Installed and configured outside the race"

    def __init__(self, title: str, protocols: str) -> None:
        """`title` is a name, and after a last space the version if that begins with a digit."""
        versioned = re.fullmatch(r"(.+) (\d\S*)", title)
        self.name, self._version = versioned.groups() if versioned else (title, "not given")
        self.key = re.sub(r"[^a-z0-9]+", "-", self.name.lower()).strip("-")
        self.protocols = frozenset(protocols.split(","))
        if not self.key:
            raise BrokerError(f"{title!r} is no name for a peer: it needs a letter or a digit")
        if not self.protocols <= {MQTT, MQTT_5, KAFKA, AMQP}:
            raise BrokerError(f"expected some of mqtt,mqtt5,kafka,amqp, and not {protocols!r}")

    def version(self) -> str:
        return self._version


class Running(Joined):
    def __init__(self, title: str, protocols: str, address: str, pid: str) -> None:
        super().__init__(title, protocols)
        if not pid.isdecimal() or not Path("/proc", pid).exists():
            raise BrokerError(f"{title!r} has no process {pid!r}")
        if os.sched_getaffinity(int(pid)) != {BROKER_CPU}:
            raise BrokerError(f"start {title!r} with `taskset -c {BROKER_CPU}`, as the others are")
        self.needs_warming = Path("/proc", pid, "comm").read_text() == "java\n"
        self.serving = Serving(int(pid), {it: f"{it}://{address}" for it in self.protocols})

    @contextmanager
    def serve(self, directory: Path, topic: str) -> Iterator[Serving]:
        yield self.serving


class Started(Joined):
    def __init__(self, title: str, protocols: str, command: str) -> None:
        super().__init__(title, protocols)
        self.command = shlex.split(command)
        if "{port}" not in command:
            raise BrokerError(f"the command for {title!r} must take its port as {{port}}")

    @contextmanager
    def serve(self, directory: Path, topic: str) -> Iterator[Serving]:
        [port] = free_ports(1)
        words = [word.replace("{port}", str(port)) for word in self.command]
        with running(words, directory / "log", [port]) as pid:
            yield Serving(pid, loopback(port, *self.protocols))
