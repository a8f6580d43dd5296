"""Apache Kafka and Tercet get the same requests, and may differ only where the docs say.

Each script is played once for each version of the APIs that it uses.
"""

import re
from contextlib import closing
from functools import cache
from itertools import count
from pathlib import Path
from zipfile import ZipFile

import pytest

from apache_kafka import ApacheKafka
from broker import Broker
from clients.java import BUILT
from differential import administration, consumer_groups, groups, records, transactions
from differential.allowed import ALLOWED
from differential.codec import schema
from differential.comparison import differences
from differential.peer import Connection, Peer

MODULES = (records, administration, transactions, groups, consumer_groups)
SCRIPTS = [script for module in MODULES for script in module.SCRIPTS]
ALLOWANCES = [allowed for group in ALLOWED.values() for allowed in group]


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with closing(ApacheKafka(tmp_path_factory.mktemp("kafka"))) as node:
        yield node.kafka


@pytest.fixture(scope="module")
def tercet(binary, tmp_path_factory):
    broker = Broker(binary, tmp_path_factory.mktemp("tercet") / "data")
    yield broker.kafka
    broker.stop()


@cache
def served(tercet):
    """The versions that Tercet advertises, less those that Kafka has retired."""
    [jar] = BUILT.glob("lib/kafka-clients-*.jar")
    with ZipFile(jar) as archive:
        names = re.findall(r"common/message/(\w+)Request\.json", " ".join(archive.namelist()))
    by_key = {schema(f"{name}Request")["apiKey"]: name for name in names}
    with closing(Connection(tercet)) as connection:
        advertised = connection.send("ApiVersions", 0, {})()["api_keys"]
    versions = {}
    for api in advertised:
        name = by_key[api["api_key"]]
        oldest = int(schema(f"{name}Request")["validVersions"].partition("-")[0])
        versions[name] = range(max(oldest, api["min_version"]), api["max_version"] + 1)
    return versions


@cache
def play(script, kafka, tercet):
    """Each difference with the first age that showed it, and the API versions that were asked."""
    found, asked = {}, set()
    for age in count():
        peers = [Peer(address, served(tercet), age) for address in (kafka, tercet)]
        for peer in peers:
            with closing(peer):
                # Kafka makes its coordinators' topics when one is first asked for.
                for kind in (0, 1):
                    peer.call("FindCoordinator", key_type=kind, coordinator_keys=["any"])
                script(peer)
        for difference in differences(*peers):
            found.setdefault(repr(difference), (difference, age))
        if peers[1].asked <= asked:
            assert asked or peers[1].answers, "the script compared nothing"
            return list(found.values()), asked
        asked |= peers[1].asked


def permits(allowed, difference):
    patterns = (allowed.step, f"(.*/)?({allowed.path})", allowed.tercet)
    texts = (difference.step, difference.path, str(difference.tercet))
    return all(map(re.fullmatch, patterns, texts))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.__name__)
def test_the_answers_differ_only_as_allowed(script, kafka, tercet):
    found, _ = play(script, kafka, tercet)
    allowances = [allowed for allowed in ALLOWANCES if allowed.script == script.__name__]
    faults = [
        f"{each.step} (age {age}): {each.path}: Kafka {each.kafka!r}, Tercet {each.tercet!r}"
        for each, age in found
        if not any(permits(allowed, each) for allowed in allowances)
    ]
    faults += [
        f"no longer occurs: {allowed}"
        for allowed in allowances
        if not any(permits(allowed, each) for each, _ in found)
    ]
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)


def test_every_advertised_version_is_compared(kafka, tercet):
    asked = set().union(*(play(script, kafka, tercet)[1] for script in SCRIPTS))
    assert asked == {(api, each) for api, versions in served(tercet).items() for each in versions}


def test_every_allowed_difference_is_documented():
    docs = Path(__file__).parents[2] / "docs"
    pages = [(docs / name).read_text() for name in ("kafka.md", "groups.md")]
    sections = [page.split("\n## Differences")[1].split("\n## ")[0] for page in pages]
    section = " ".join(" ".join(sections).split())
    assert [phrase for phrase in ALLOWED if phrase not in section] == []
    assert {allowed.script for allowed in ALLOWANCES} <= {script.__name__ for script in SCRIPTS}
