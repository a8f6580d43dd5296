"""Apache Qpid Proton."""

from typing import Any

import proton
from proton.reactor import LinkOption
from proton.utils import BlockingConnection

from clients import TIMEOUT, Address, Message, split_headers

TOPICS = "/topics/"
KEY = proton.symbol("x-opt-key")
ASSIGNED_ID = proton.symbol("x-opt-id")
RECEIVE_TIME = proton.symbol("x-opt-ts")
CREDIT = 100


class AskForMeta(LinkOption):  # type: ignore[misc]
    def apply(self, link: Any) -> None:
        link.properties = {proton.symbol("mq.meta"): True}


class AmqpClient:
    def __init__(self, address: Address) -> None:
        self._connection = BlockingConnection(f"amqp://{address}", timeout=TIMEOUT)
        self._senders: dict[str, Any] = {}

    def subscribe(self, topic_filter: str, meta: bool = False) -> None:
        """With `meta`, asks for the fields that the broker supplies on AMQP's own messages too."""
        self._receiver = self._connection.create_receiver(
            TOPICS + topic_filter, credit=CREDIT, options=AskForMeta() if meta else None
        )

    def send(self, message: Message) -> None:
        address = TOPICS + message.topic
        # `inferred` makes the body a data section, not an amqp-value.
        native = proton.Message(message.payload, inferred=True, address=address)
        if message.headers:
            native.properties = dict(message.headers)
        if message.id is not None:
            native.id = message.id
        if message.key is not None:
            native.annotations = {KEY: message.key}
        if message.timestamp is not None:
            # Proton takes seconds, and rounds down to a millisecond.
            native.creation_time = (message.timestamp + 0.5) / 1000
        if address not in self._senders:
            self._senders[address] = self._connection.create_sender(address)
        delivery = self._senders[address].send(native)
        assert delivery.remote_state == proton.Delivery.ACCEPTED

    def receive_native(self) -> Any:
        native = self._receiver.receive()
        # A delivery that the broker sent settled has no outcome to give.
        if self._receiver.fetcher.unsettled:
            self._receiver.accept()
        return native

    def receive(self) -> Message:
        native = self.receive_native()
        annotations = native.annotations or {}
        headers, _ = split_headers((native.properties or {}).items())
        key = annotations.get(KEY)
        if key is not None:
            key = key.encode() if isinstance(key, str) else bytes(key)
        return Message(
            topic=native.address.removeprefix(TOPICS),
            payload=bytes(native.body),
            headers=headers,
            id=native.id or annotations.get(ASSIGNED_ID),
            key=key,
            timestamp=round(native.creation_time * 1000) or annotations.get(RECEIVE_TIME),
        )

    def close(self) -> None:
        self._connection.close()
