"""Qpid Proton as a party: see ../party.py."""

import json
import sys
from typing import Any

import proton
from proton.reactor import Filter
from proton.utils import BlockingConnection

Fields = dict[str, Any]

START = proton.symbol("mq:from")
OUTCOMES = {
    "accept": proton.Delivery.ACCEPTED,
    "release": proton.Delivery.RELEASED,
    "fail": proton.Delivery.MODIFIED,
    "reject": proton.Delivery.REJECTED,
}

connection = BlockingConnection(f"amqp://{sys.argv[1]}")
receivers: dict[str, Any] = {}


def attach(link: str, address: str | None, start: str | None) -> Fields:
    options = Filter({START: proton.Described(START, start)}) if start else None
    receiver = connection.create_receiver(address, dynamic=not address, name=link, options=options)
    receivers[link] = receiver
    return {"address": receiver.remote_source.address}


def send(address: str, body: str, number: int, reply_to: Any, correlation: Any) -> Fields:
    message = proton.Message(body.encode(), inferred=True, reply_to=reply_to)
    message.properties, message.correlation_id = {"number": proton.int32(number)}, correlation
    sender = connection.create_sender(address)
    state = sender.send(message, error_states=[]).remote_state
    sender.close()
    return {"accepted": state == proton.Delivery.ACCEPTED}


def receive(link: str, outcome: str) -> Fields:
    message = receivers[link].receive()
    delivery = receivers[link].fetcher.unsettled.pop()
    if outcome != "keep":
        delivery.local.failed = outcome == "fail"
        delivery.update(OUTCOMES[outcome])
        delivery.settle()
        # A blocking connection writes only while it waits for something.
        connection.wait(lambda: connection.conn.transport.pending() == 0)
    return {
        "body": bytes(message.body).decode(),
        "number": (message.properties or {}).get("number"),
        "reply_to": message.reply_to,
        "correlation": message.correlation_id,
        "count": message.delivery_count,
        "offset": (message.annotations or {}).get("x-opt-offset"),
    }


def detach(link: str) -> Fields:
    receivers.pop(link).close()
    return {}


for line in sys.stdin:
    arguments = json.loads(line)
    print(json.dumps(globals()[arguments.pop("do")](**arguments)), flush=True)
connection.close()
