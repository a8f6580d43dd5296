"""Calls the HTTP API, and holds every request and answer to the broker's own OpenAPI document."""

import json
import re
import time
from collections.abc import Callable
from http.client import HTTPConnection, HTTPResponse
from typing import Any, TypeVar

from jsonschema import Draft202012Validator

from clients import TIMEOUT, Address

T = TypeVar("T")


def eventually(probe: Callable[[], T | None]) -> T:
    """For what no answer announces. Returns the first result that is true."""
    deadline = time.monotonic() + TIMEOUT
    while not (result := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


class Api:
    def __init__(self, address: Address) -> None:
        self._address = address
        self.document = json.load(self.open("GET", "/openapi.json"))
        self.succeeded: set[str] = set()
        """The ids of the operations that have."""

    def open(
        self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None
    ) -> HTTPResponse:
        """Checks nothing."""
        typed = {} if body is None else {"content-type": "application/json"}
        connection = HTTPConnection(*self._address, timeout=TIMEOUT)
        text = None if body is None else json.dumps(body)
        connection.request(method, path, text, {"connection": "close", **typed, **(headers or {})})
        return connection.getresponse()

    def call(self, method: str, path: str, body: Any = None, status: int = 200) -> Any:
        """For a stream of lines, returns an iterator of their values."""
        operation = self._operation(method, path.partition("?")[0])
        response = self.open(method, path, body)
        assert response.status == status, response.read()
        answer = operation["responses"][str(status)]
        if status < 300:
            self.succeeded.add(operation["operationId"])
            if body is not None:
                self._check(body, operation["requestBody"]["content"]["application/json"])
        else:
            answer = self.document["components"]["responses"]["Problem"]
        media_type = response.headers.get_content_type()
        content = answer["content"][media_type]
        if media_type == "application/x-ndjson":
            return (self._check(json.loads(line), content) for line in response)
        if media_type == "application/json":
            return self._check(json.load(response), content)
        return response.read().decode()

    def _operation(self, method: str, path: str) -> Any:
        paths = self.document["paths"]
        (found,) = (it for it in paths if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", it), path))
        return paths[found][method.lower()]

    def _check(self, value: Any, content: Any) -> Any:
        schema = {**content["schema"], "components": self.document["components"]}
        Draft202012Validator(schema).validate(value)
        return value
