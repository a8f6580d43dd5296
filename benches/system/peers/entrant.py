"""What the race asks of any broker."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

MQTT, MQTT_5, KAFKA, AMQP = "mqtt", "mqtt5", "kafka", "amqp"


class BrokerError(Exception):
    """A broker could not be installed, started or prepared."""


@dataclass(frozen=True)
class Serving:
    pid: int
    # By the load generator's name for each protocol.
    urls: Mapping[str, str]


class Entrant(ABC):
    """One broker in one configuration: a column of the tables."""

    # Its name on the command line, and in the tables.
    key: str
    name: str
    protocols: frozenset[str]
    # What it is given beyond its defaults, and how its durability differs from Tercet's.
    settings: str
    # Whether it acknowledges what it stores only once that is synced.
    syncs = True
    # Whether it compiles its code as it runs, and so must be warmed up.
    needs_warming = False
    is_cold = True

    def install(self) -> None:  # noqa: B027
        """Does nothing if it is installed."""

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def serve(self, directory: Path, topic: str) -> AbstractContextManager[Serving]:
        """Serves one load, whose topics or queue are named after `topic`."""

    def close(self) -> None:  # noqa: B027
        """Stops whatever it keeps between loads."""


def loopback(port: int, *protocols: str) -> dict[str, str]:
    return {protocol: f"{protocol}://127.0.0.1:{port}" for protocol in protocols}
