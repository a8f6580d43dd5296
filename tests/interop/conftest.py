"""A test gets its own broker or its module's, and clients that are closed before that stops."""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import pytest

from broker import Broker

_numbers = itertools.count()


@pytest.fixture(scope="session")
def binary() -> Path:
    path = os.environ.get("TERCET_BIN")
    if not path:
        pytest.exit("TERCET_BIN is not set: start these tests with tests/interop/run", returncode=2)
    return Path(path)


@pytest.fixture
def broker(binary: Path, tmp_path: Path) -> Iterator[Broker]:
    broker = Broker(binary, tmp_path / "data")
    yield broker
    broker.stop()


@pytest.fixture(scope="module")
def shared_broker(binary: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    broker = Broker(binary, tmp_path_factory.mktemp("shared") / "data")
    yield broker
    broker.stop()


@pytest.fixture
def name() -> str:
    """For the topics, streams and queues that one test has on a shared broker."""
    return f"case{next(_numbers)}"


@pytest.fixture
def own(broker: Broker) -> Iterator[Callable[[Any], Any]]:
    """`own(client)` returns the client, and closes it when the test ends."""
    with ExitStack() as stack:
        yield lambda client: stack.enter_context(closing(client))
