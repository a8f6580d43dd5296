"""Every test gets a broker of its own, and clients that are closed before that broker stops."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import pytest

from broker import Broker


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


@pytest.fixture
def own(broker: Broker) -> Iterator[Callable[[Any], Any]]:
    """`own(client)` returns the client, and closes it when the test ends."""
    with ExitStack() as stack:
        yield lambda client: stack.enter_context(closing(client))
