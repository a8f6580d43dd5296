"""Eclipse Paho, and Mosquitto's `mosquitto_pub`."""

import math
import subprocess
from queue import Queue
from typing import Any, Literal

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from clients import TIMEOUT, Address, Headers, Message, now, split_headers

V311 = MQTTProtocolVersion.MQTTv311
V5 = MQTTProtocolVersion.MQTTv5


class MqttClient:
    def __init__(
        self,
        address: Address,
        version: MQTTProtocolVersion = V5,
        transport: Literal["tcp", "websockets"] = "tcp",
        name: str = "",
        login: tuple[str, str] | None = None,
    ) -> None:
        self._version = version
        self._replies: Queue[ReasonCode] = Queue()
        self._messages: Queue[MQTTMessage] = Queue()
        # A reconnect would hide a connection that the broker dropped.
        client = Client(
            CallbackAPIVersion.VERSION2,
            client_id=name,
            protocol=version,
            transport=transport,
            reconnect_on_failure=False,
        )
        client.on_connect = lambda _client, _data, _flags, code, _props: self._replies.put(code)
        client.on_publish = lambda _client, _data, _id, code, _props: self._replies.put(code)
        client.on_subscribe = lambda _client, _data, _id, codes, _props: self._replies.put(codes[0])
        client.on_unsubscribe = client.on_subscribe
        client.on_message = lambda _client, _data, message: self._messages.put(message)
        if login:
            client.username_pw_set(*login)
        client.connect(address.host, address.port)
        client.loop_start()
        self._client = client
        self._await_reply()

    def _await_reply(self) -> None:
        code = self._replies.get(timeout=TIMEOUT)
        assert not code.is_failure, f"the broker answered: {code}"

    def _properties(self, packet: int, **values: object) -> Properties | None:
        given = {name: value for name, value in values.items() if value}
        if not given:
            return None
        assert self._version == V5, "only MQTT 5 has properties"
        properties = Properties(packet)  # type: ignore[no-untyped-call]
        for name, value in given.items():
            setattr(properties, name, value)
        return properties

    def subscribe(self, topic_filter: str, qos: int = 1, meta: bool = False) -> None:
        """With `meta`, asks for the fields that the broker supplies."""
        asked = [("mq.meta", "true")] if meta else []
        properties = self._properties(PacketTypes.SUBSCRIBE, UserProperty=asked)
        if self._version == V5:
            options = SubscribeOptions(qos, retainAsPublished=True)
            self._client.subscribe(topic_filter, options=options, properties=properties)
        else:
            self._client.subscribe(topic_filter, qos)
        self._await_reply()

    def unsubscribe(self, topic_filter: str) -> None:
        self._client.unsubscribe(topic_filter)
        self._await_reply()

    def send(self, message: Message, qos: int = 1) -> None:
        headers: Headers = list(message.headers)
        if message.id is not None:
            headers.append(("mq.id", message.id))
        if message.key is not None:
            headers.append(("mq.key", message.key.decode()))
        if message.timestamp is not None:
            headers.append(("mq.ts", str(message.timestamp)))
        left = message.expires_at and math.ceil((message.expires_at - now()) / 1000)
        properties = self._properties(
            PacketTypes.PUBLISH,
            UserProperty=headers,
            ContentType=message.content_type,
            PayloadFormatIndicator=int(message.utf8),
            CorrelationData=message.correlation,
            ResponseTopic=message.reply_to,
            MessageExpiryInterval=left,
        )
        self._client.publish(message.topic, message.payload, qos, message.retain, properties)
        self._await_reply()

    def send_native(self, topic: str, payload: bytes, properties: Properties) -> None:
        self._client.publish(topic, payload, 1, properties=properties)
        self._await_reply()

    def receive_native(self) -> Any:
        return self._messages.get(timeout=TIMEOUT)

    def receive(self) -> Message:
        native = self.receive_native()
        headers, fields = split_headers(getattr(native.properties, "UserProperty", []))
        left = getattr(native.properties, "MessageExpiryInterval", None)
        return Message(
            topic=native.topic,
            payload=native.payload,
            headers=headers,
            id=fields.get("mq.id"),
            key=fields["mq.key"].encode() if "mq.key" in fields else None,
            timestamp=int(fields["mq.ts"]) if "mq.ts" in fields else None,
            content_type=getattr(native.properties, "ContentType", None),
            utf8=bool(getattr(native.properties, "PayloadFormatIndicator", 0)),
            correlation=getattr(native.properties, "CorrelationData", None),
            reply_to=getattr(native.properties, "ResponseTopic", None),
            retain=bool(native.retain),
            expires_at=left and now() + left * 1000,
            client=fields.get("mq.client"),
        )

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()


def mosquitto_pub(address: Address, topic: str, payload: str, qos: int = 0) -> None:
    command = ["mosquitto_pub", "-h", address.host, "-p", str(address.port)]
    command += ["-t", topic, "-m", payload, "-q", str(qos)]
    subprocess.run(command, check=True, timeout=TIMEOUT)
