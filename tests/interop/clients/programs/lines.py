"""The line protocol of `clients/application.py`, for the programs that are written in Python."""

import json
import sys
import threading
from collections.abc import Iterator
from typing import Any

ADDRESS, PROTOCOL = sys.argv[1:]

Fields = dict[str, Any]


def report(event: str, **fields: object) -> None:
    sys.stdout.write(json.dumps({"event": event, **fields}) + "\n")
    sys.stdout.flush()


def report_record(key: Any, value: Any, headers: Any) -> None:
    report("record", key=key.decode(), value=value.decode(), unit=dict(headers)["unit"].decode())


def report_partitions(event: str, partitions: Any) -> None:
    report(event, partitions=[each.partition for each in partitions])


def encoded(record: Fields) -> Fields:
    headers = [("unit", record["unit"].encode())]
    return {"key": record["key"].encode(), "value": record["value"].encode(), "headers": headers}


def commands() -> Iterator[tuple[str, Fields]]:
    for line in sys.stdin:
        arguments = json.loads(line)
        yield arguments.pop("do"), arguments


def end_of_input() -> threading.Event:
    ended = threading.Event()

    def wait() -> None:
        sys.stdin.read()
        ended.set()

    threading.Thread(target=wait, daemon=True).start()
    return ended


def serve(program: object) -> None:
    """Each command is a method of `program`."""
    for action, arguments in commands():
        report("done", **(getattr(program, action)(**arguments) or {}))
