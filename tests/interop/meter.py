"""A relay for one connection, which counts the bytes that pass each way."""

import socket
import threading
from contextlib import suppress

from clients import TIMEOUT, Address


class Meter:
    def __init__(self, server: Address) -> None:
        self.counts = {"up": 0, "down": 0}
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(TIMEOUT)
        self.address = Address(*self._listener.getsockname())
        threading.Thread(target=self._relay, args=[server], daemon=True).start()

    def _relay(self, server: Address) -> None:
        with self._listener.accept()[0] as near, socket.create_connection(server) as far:
            down = threading.Thread(target=self._carry, args=[far, near, "down"], daemon=True)
            down.start()
            self._carry(near, far, "up")
            down.join()

    def _carry(self, source: socket.socket, sink: socket.socket, direction: str) -> None:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.counts[direction] += len(data)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._listener.close()
