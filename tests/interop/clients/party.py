"""One interface to every AMQP 1.0 library: a `Party` is a process that holds one connection.

Each library has a small program whose argument is the broker's address. It leaves the library's
settings alone, except that nothing is accepted automatically. It reads one JSON object on each
line, and answers each with one.

    {"do": "attach", "link", "address", "start"}
        opens a receiver, on a dynamic source if the address is null, and with the filter `mq:from`
        unless the start is null. The answer has the source's "address"
    {"do": "send", "address", "body", "number", "reply_to", "correlation"}
        sends a data section with the int `number` as an application property. The answer says
        whether it is "accepted"
    {"do": "receive", "link", "outcome"}
        takes a message, and will "accept", "release", "fail" (modified), "reject" or "keep" it. The
        answer has the fields of `Received`, where null is the same as absent
    {"do": "detach", "link"}
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from clients import Address
from clients.application import BUILT, PROGRAMS
from clients.java import java_command
from clients.process import Process
from clients.rust import rust_example

NODE = ["env", f"NODE_PATH={BUILT}/node/node_modules", "node"]

LIBRARIES: dict[str, Callable[[], list[str]]] = {
    "proton": lambda: [sys.executable, str(PROGRAMS / "with_proton.py")],
    "protonj2": lambda: java_command("ProtonJ2"),
    "rhea": lambda: [*NODE, str(PROGRAMS / "rhea.cjs")],
    "go_amqp": lambda: [str(BUILT / "go/clients"), "go-amqp"],
    "fe2o3": lambda: [rust_example("interop_party")],
}


@dataclass(frozen=True)
class Received:
    body: str
    number: int | None = None
    reply_to: str | None = None
    correlation: str | None = None
    count: int = 0
    """The header's delivery count."""
    offset: int | None = None


class Party:
    def __init__(self, library: str, address: Address) -> None:
        self._process = Process([*LIBRARIES[library](), address])
        self._links = 0

    def _do(self, action: str, **arguments: object) -> dict[str, Any]:
        self._process.write_line(json.dumps({"do": action, **arguments}))
        answer = json.loads(self._process.read_line())
        return {name: value for name, value in answer.items() if value is not None}

    def attach(self, address: str | None, start: str | None = None) -> tuple[str, str]:
        """The link's name, and the address of its source."""
        self._links += 1
        link = f"link-{self._links}"
        return link, self._do("attach", link=link, address=address, start=start)["address"]

    def send(
        self,
        address: str,
        body: str,
        number: int = 0,
        reply_to: str | None = None,
        correlation: str | None = None,
    ) -> bool:
        fields = {"body": body, "number": number, "reply_to": reply_to, "correlation": correlation}
        return bool(self._do("send", address=address, **fields)["accepted"])

    def receive(self, link: str, outcome: str = "accept") -> Received:
        return Received(**self._do("receive", link=link, outcome=outcome))

    def detach(self, link: str) -> None:
        self._do("detach", link=link)

    def close(self) -> None:
        try:
            self._process.finish()
        finally:
            self._process.close()
