"""MQTT.js, in a Node.js process of its own."""

import os
import select
import subprocess
from pathlib import Path

from clients import TIMEOUT

SCRIPT = Path(__file__).with_suffix(".cjs")
MODULES = Path(__file__).parents[3] / "target/interop/node/node_modules"


class MqttJsRelay:
    """Publishes on `target` each message that comes on `source`, at its QoS."""

    def __init__(self, url: str, level: int, source: str, target: str) -> None:
        self._process = subprocess.Popen(
            ["node", str(SCRIPT), url, str(level), source, target],
            env={**os.environ, "NODE_PATH": str(MODULES)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        output = self._process.stdout
        assert output is not None
        if not select.select([output], [], [], TIMEOUT)[0] or output.readline() != b"ready\n":
            self._process.kill()
            self._process.communicate()
            raise AssertionError("MQTT.js did not subscribe")

    def close(self) -> None:
        try:
            self._process.communicate(timeout=TIMEOUT)
        finally:
            self._process.kill()
        assert self._process.returncode == 0, "MQTT.js did not end cleanly"
