"""Tercet as an entrant: a new broker with its default configuration for each load."""

import http.client
import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from peers.entrant import AMQP, KAFKA, MQTT, MQTT_5, Entrant, Serving
from wire import PATIENCE

from harness import BROKER_CPU, LOAD_CPU, on, tercet

HTTP = "http"


class OneShard(Entrant):
    key, name = "tercet", "Tercet"
    protocols = frozenset([MQTT, MQTT_5, KAFKA, AMQP])
    settings = "Its defaults: streams and queues are synced before each acknowledgement"
    launcher: Sequence[str] = tuple(on(BROKER_CPU))
    flags: Sequence[str] = ()

    def __init__(self, binary: Path) -> None:
        self.binary = binary

    def version(self) -> str:
        return subprocess.check_output([self.binary, "--version"], text=True).split()[1]

    @contextmanager
    def serve(self, directory: Path, topic: str) -> Iterator[Serving]:
        with tercet(directory / "data", self.binary, self.flags, self.launcher) as broker:
            urls = {protocol: broker.url(protocol) for protocol in (MQTT, KAFKA, AMQP, HTTP)}
            urls[MQTT_5] = f"{MQTT_5}://{broker.addresses[MQTT]}"
            yield Serving(broker.process.pid, urls)


class TwoShards(OneShard):
    key, name = "two-shards", "Tercet on two shards"
    settings = (
        "The same on both CPUs, one of which it shares with the load. A load counts only if "
        "`/v1/clients` shows its publisher and its subscriber on different shards"
    )
    launcher = tuple(on(f"{BROKER_CPU},{LOAD_CPU}"))


def shards_of_clients(serving: Serving) -> list[int]:
    """Of the MQTT clients that have given their ids, after which a client stays where it is."""
    address = serving.urls[HTTP].removeprefix("http://")
    with closing(http.client.HTTPConnection(address, timeout=PATIENCE)) as api:
        api.request("GET", "/v1/clients?protocol=mqtt")
        return [it["core"] for it in json.load(api.getresponse())["clients"] if it["client"]]
