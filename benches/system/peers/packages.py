"""Installs packages under target/peers, which needs no root."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from harness import PROJECT
from peers.entrant import BrokerError

INSTALLED = PROJECT / "target" / "peers"
WHERE_TO_GET = {
    "micromamba": "see https://mamba.readthedocs.io",
    "apt-get": "it is taken from Debian's package",
    "cargo": "see https://rustup.rs",
    "mvn": "Debian's package is maven",
    "java": "Debian's package is default-jre-headless, and Kafka needs 17 or later",
}


def require(program: str, peer: str) -> None:
    if shutil.which(program) is None:
        raise BrokerError(
            f"{peer} needs {program}, which is not on the PATH ({WHERE_TO_GET[program]}). "
            f"To race without it, give --without {peer}"
        )


def install_once(peer: str, version: str, steps: Callable[[Path], None]) -> None:
    """An installation that was cut short has no stamp, and so begins again."""
    home = INSTALLED / peer
    stamp = home / "installed"
    if stamp.exists() and stamp.read_text() == version:
        return
    print(f"Installing {peer} in {home}", file=sys.stderr)
    shutil.rmtree(home, ignore_errors=True)
    INSTALLED.mkdir(parents=True, exist_ok=True)
    try:
        steps(home)
    except subprocess.CalledProcessError as error:
        raise BrokerError(f"{peer} could not be installed: {error}") from error
    stamp.write_text(version)


def from_conda_forge(peer: str, package: str, version: str) -> None:
    def steps(home: Path) -> None:
        require("micromamba", peer)
        create = ["micromamba", "create", "--yes", "--quiet", f"--prefix={home}"]
        channel = ["--override-channels", "--channel=conda-forge"]
        subprocess.run([*create, *channel, f"{package}=={version}"], check=True)

    install_once(peer, version, steps)


def from_debian(peer: str, package: str) -> None:
    def steps(home: Path) -> None:
        require("apt-get", peer)
        home.mkdir()
        subprocess.run(["apt-get", "download", "-qq", package], cwd=home, check=True)
        subprocess.run(["dpkg-deb", "--extract", *home.glob("*.deb"), home], check=True)

    install_once(peer, package, steps)


def from_crates_io(peer: str, version: str) -> None:
    def steps(home: Path) -> None:
        require("cargo", peer)
        crate = [f"{peer}@{version}", "--no-default-features"]
        subprocess.run(["cargo", "install", "--quiet", f"--root={home}", *crate], check=True)

    install_once(peer, version, steps)
