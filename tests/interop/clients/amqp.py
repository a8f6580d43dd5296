"""Apache Qpid Proton."""

from typing import Any

import proton
from proton.reactor import AtMostOnce, Container, LinkOption
from proton.utils import BlockingConnection

from clients import TIMEOUT, Address, Message, split_headers

TOPICS = "/topics/"
# How MQTT writes the addresses that are not topics.
NODES = {"$queue/": "/queues/", "$stream/": "/streams/"}
CREDIT = 100


def address_of(topic: str) -> str:
    for prefix, node in NODES.items():
        if topic.startswith(prefix):
            return node + topic.removeprefix(prefix)
    return TOPICS + topic


def topic_of(address: str) -> str:
    for prefix, node in NODES.items():
        if address.startswith(node):
            return prefix + address.removeprefix(node)
    assert address.startswith(TOPICS), address
    return address.removeprefix(TOPICS)


def _bytes(value: Any) -> bytes | None:
    return value.encode() if isinstance(value, str) else value and bytes(value)


class AskForMeta(LinkOption):  # type: ignore[misc]
    def apply(self, link: Any) -> None:
        link.properties = {proton.symbol("mq.meta"): True}


class AmqpClient:
    def __init__(self, address: Address, name: str | None = None) -> None:
        container = Container()
        container.container_id = name or container.container_id
        self._connection = BlockingConnection(f"amqp://{address}", TIMEOUT, container)
        self._senders: dict[str, Any] = {}

    def subscribe(self, topic_filter: str | None, meta: bool = False) -> str:
        """With `meta`, asks for the fields that the broker supplies on AMQP's own messages too.

        With no filter the source is dynamic. Returns it, as MQTT writes it.
        """
        self._receiver = self._connection.create_receiver(
            topic_filter and address_of(topic_filter),
            credit=CREDIT,
            dynamic=topic_filter is None,
            options=AskForMeta() if meta else None,
        )
        return topic_of(self._receiver.remote_source.address)

    def send(self, message: Message, qos: int = 1) -> None:
        # `inferred` makes the body a data section, not an amqp-value.
        native = proton.Message(message.payload, inferred=True, address=address_of(message.topic))
        if message.headers:
            native.properties = dict(message.headers)
        native.id, native.correlation_id = message.id, message.correlation
        native.content_type = message.content_type
        native.reply_to = message.reply_to and address_of(message.reply_to)
        named = {
            "x-opt-key": message.key,
            "x-opt-utf8": message.utf8,
            "x-opt-retain": message.retain,
        }
        native.annotations = {proton.symbol(name): it for name, it in named.items() if it} or None
        # Proton takes seconds, and rounds down to a millisecond.
        if message.timestamp is not None:
            native.creation_time = (message.timestamp + 0.5) / 1000
        if message.expires_at is not None:
            native.expiry_time = (message.expires_at + 0.5) / 1000
        self.send_native(message.topic, native, qos)

    def send_native(self, topic: str, native: Any, qos: int = 1) -> None:
        name = f"{qos} {topic}"
        if name not in self._senders:
            options = None if qos else AtMostOnce()
            self._senders[name] = self._connection.create_sender(
                address_of(topic), name=name, options=options
            )
        delivery = self._senders[name].send(native)
        assert not qos or delivery.remote_state == proton.Delivery.ACCEPTED
        # A blocking connection writes only while it waits for something.
        self._connection.wait(lambda: self._connection.conn.transport.pending() == 0)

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
        return Message(
            topic=annotations.get("x-opt-topic") or topic_of(native.address),
            payload=bytes(native.body),
            headers=headers,
            id=native.id or annotations.get("x-opt-id"),
            key=_bytes(annotations.get("x-opt-key")),
            timestamp=round(native.creation_time * 1000) or annotations.get("x-opt-ts"),
            content_type=native.content_type or annotations.get("x-opt-content-type"),
            utf8=annotations.get("x-opt-utf8", False),
            correlation=_bytes(native.correlation_id),
            reply_to=native.reply_to and topic_of(native.reply_to),
            retain=annotations.get("x-opt-retain", False),
            expires_at=round(native.expiry_time * 1000) or None,
            client=annotations.get("x-opt-client"),
        )

    def close(self) -> None:
        self._connection.close()
