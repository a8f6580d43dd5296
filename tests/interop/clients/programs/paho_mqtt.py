"""Eclipse Paho as a device: see ../device.py."""

import json
import sys
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

PACKET_ID_NOT_FOUND = 0x92
NAMES = {
    "content_type": "ContentType",
    "response_topic": "ResponseTopic",
    "correlation_data": "CorrelationData",
    "expiry": "MessageExpiryInterval",
    "user_properties": "UserProperty",
    "identifiers": "SubscriptionIdentifier",
    "alias": "TopicAlias",
}


def report(event: str, **fields: object) -> None:
    sys.stdout.write(json.dumps({"event": event, **fields}, default=bytes.decode) + "\n")
    sys.stdout.flush()


def report_reply(event: str, code: ReasonCode, **fields: object) -> None:
    # A PUBREL that is repeated after a reconnect may find its exchange finished.
    is_refusal = code.is_failure and code.value != PACKET_ID_NOT_FOUND
    report(f"refused: {code}" if is_refusal else event, **fields)


def report_message(message: MQTTMessage) -> None:
    fields = {ours: getattr(message.properties, name, None) for ours, name in NAMES.items()}
    fields |= {name: getattr(message, name) for name in ("topic", "payload", "qos", "retain")}
    report("message", **fields)


def properties(packet: int, **values: object) -> Properties | None:
    """Of those values that are set."""
    result = Properties(packet)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        if value:
            setattr(result, name, value)
    return result if any(values.values()) else None


def connect(to: dict[str, Any]) -> Client:
    version = MQTTProtocolVersion(to["version"])
    is_v5 = version == MQTTProtocolVersion.MQTTv5
    clean_session = None if is_v5 else not to["durable"]
    client = Client(CallbackAPIVersion.VERSION2, to["id"], clean_session, protocol=version)
    client.on_connect = lambda _client, _data, flags, code, _props: report_reply(
        "connected", code, session_present=flags.session_present
    )
    client.on_publish = lambda _client, _data, _id, code, _props: report_reply("done", code)
    client.on_subscribe = lambda _client, _data, _id, codes, _props: report(
        "done", granted=codes[0].value
    )
    client.on_unsubscribe = lambda *_: report("done")
    client.on_message = lambda _client, _data, message: report_message(message)
    if will := to["will"]:
        client.will_set(will["topic"], will["payload"], will["qos"], will["retain"])
    options: dict[str, Any] = {}
    if is_v5:
        options["properties"] = properties(
            PacketTypes.CONNECT,
            SessionExpiryInterval=to["durable"] and 3600,
            TopicAliasMaximum=to["aliases"],
        )
        if to["durable"]:
            options["clean_start"] = False
    client.connect(to["host"], to["port"], **options)
    return client


def obey(client: Client, command: dict[str, Any]) -> None:
    match command["do"]:
        case "publish":
            values = {name: command.get(ours) for ours, name in NAMES.items()}
            values["CorrelationData"] = (command["correlation_data"] or "").encode()
            values["UserProperty"] = [tuple(pair) for pair in command["user_properties"]]
            topic, payload, qos, retain = (
                command[n] for n in ("topic", "payload", "qos", "retain")
            )
            client.publish(topic, payload, qos, retain, properties(PacketTypes.PUBLISH, **values))
        case "subscribe":
            named = properties(PacketTypes.SUBSCRIBE, SubscriptionIdentifier=command["identifier"])
            client.subscribe(command["filter"], command["qos"], properties=named)
        case "unsubscribe":
            client.unsubscribe(command["filter"])


def main() -> None:
    client = connect(json.loads(sys.argv[1]))
    client.loop_start()
    for line in sys.stdin:
        obey(client, json.loads(line))
    client.disconnect()
    client.loop_stop()


if __name__ == "__main__":
    main()
