#!/usr/bin/env python3
"""Installs one of the race's peers and runs it as the race would, until it is interrupted."""

import argparse
import signal
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from peers.entrant import BrokerError
from peers.packaged import packaged

from harness import allow_open_files


def main() -> None:
    peers = {peer.key: peer for peer in packaged()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=peers)
    parser.add_argument("--queue", default="jobs", help="RabbitMQ's queue (default: %(default)s)")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    allow_open_files()
    try:
        with closing(peers[arguments.peer]) as peer, tempfile.TemporaryDirectory() as directory:
            peer.install()
            with peer.serve(Path(directory), arguments.queue) as serving:
                print("pid", serving.pid, *sorted(serving.urls.values()), flush=True)
                signal.pause()
    except BrokerError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
