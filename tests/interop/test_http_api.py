"""The HTTP API against its OpenAPI document, and /metrics against Prometheus's own parser."""

import json
import subprocess
from urllib.parse import quote

import pytest
from confluent_kafka import Consumer
from openapi_spec_validator import validate
from prometheus_client.parser import text_string_to_metric_families

from clients import TIMEOUT, Message
from clients.amqp import AmqpClient
from clients.http_api import Api, eventually
from clients.mqtt import MqttClient

ODD = 'a "b"\\\n{c}'


@pytest.fixture
def api(broker):
    return Api(broker.http)


def scrape(api):
    families = text_string_to_metric_families(api.call("GET", "/metrics"))
    samples = [sample for family in families for sample in family.samples]
    values = {(it.name.removeprefix("tercet_"), *it.labels.values()): it.value for it in samples}
    assert len(values) == len(samples), "a series stands twice"
    return values


def test_every_operation_answers_as_the_document_says(api, broker, binary, own):
    validate(api.document)
    for path in ["/healthz", "/readyz", "/metrics", "/openapi.json"]:
        api.call("GET", path)
    api.call("POST", "/v1/streams", {"name": "s", "filters": ["t/#"]}, 201)
    api.call("POST", "/v1/streams", {"name": "s"}, 409)
    queue = {"name": "q", "filters": ["t/#"], "dead_letter": "d", "max_age_ms": 600_000}
    api.call("POST", "/v1/queues", queue, 201)
    member = own(MqttClient(broker.mqtt, name="member"))
    member.subscribe("$share/g/$stream/s")

    watched = api.call("GET", "/v1/subscribe?filter=t/%23")
    raw = {"base64": "/wA="}
    api.call("POST", "/v1/publish", {"topic": "t/1", "payload": raw, "headers": [["h", "v"]]})
    line = next(watched)
    assert (line["topic"], line["payload"], line["headers"]) == ("t/1", raw, [["h", "v"]])
    assert member.receive().payload == b"\xff\0"
    assert api.call("GET", "/v1/streams")["streams"][0]["records"] == 1
    assert api.call("GET", "/v1/streams/s")["offsets"][0]["end"] == 1
    assert api.call("GET", "/v1/streams/s/partitions/0/records")["records"][0]["value"] == raw
    assert api.call("GET", "/v1/queues")["queues"][0]["waiting"] == 1
    assert api.call("GET", "/v1/queues/q")["oldest"]
    assert api.call("GET", "/v1/queues/q/messages")["messages"][0]["payload"] == raw
    explained = api.call("POST", "/v1/explain", {"topic": "t/1", "from": "amqp", "key": "k"})
    assert [len(explained[part]) for part in ["streams", "destinations", "fields"]] == [1, 2, 1]
    assert len(api.call("GET", "/v1/status")["load"]) == broker.cores

    assert api.call("GET", "/v1/groups/g")["members"][0]["client"] == "member"
    api.call("DELETE", "/v1/groups/g", status=409)
    assert len(api.call("GET", "/v1/clients?containing=emb")["clients"]) == 1
    api.call("POST", "/v1/clients/kick", {"client": "member"})
    api.call("POST", "/v1/clients/kick", {"client": "member"}, 404)
    eventually(lambda: api.call("GET", "/v1/groups/g")["state"] == "empty")
    api.call("POST", "/v1/groups/g/reset", {"to": "earliest"})
    assert api.call("GET", "/v1/groups")["groups"][0]["lag_by_stream"] == {"s": 1}
    assert api.call("POST", "/v1/queues/q/purge", {})["removed"] == 1
    for path in ["/v1/groups/g", "/v1/queues/q", "/v1/streams/s"]:
        api.call("DELETE", path)
        api.call("GET", path, status=404)

    added = api.call("POST", "/v1/users", {"name": "ann", "password": "pencil"}, 201)
    assert api.call("GET", "/v1/users")["users"] == [added]
    api.call("PATCH", "/v1/users/ann", {"clients": ["c"]})
    hashed = subprocess.check_output([binary, "user", "hash"], input=b"p").decode().strip()
    api.call("POST", "/v1/passwords", {"users": [{"name": "ann", "password_hash": hashed}]})
    assert api.call("GET", "/v1/users/ann")["clients"] == ["c"]
    api.call("DELETE", "/v1/users/ann")
    rules = [{"allow": ["publish"], "topic": "t"}, {"deny": ["subscribe"], "queue": "q"}]
    assert api.call("POST", "/v1/rules", {"rules": rules})["was_empty"]
    api.call("POST", "/v1/rules/remove", {"rules": rules}, 409)
    api.call("POST", "/v1/rules/remove", {"rules": rules[:1]})
    assert api.call("GET", "/v1/rules")["rules"] == [{**rules[1], "declared": False}]
    assert api.call("DELETE", "/v1/rules")["rules"] == []

    items = api.document["paths"].values()
    operations = [it for item in items for key, it in item.items() if key != "parameters"]
    assert api.succeeded == {operation["operationId"] for operation in operations}


def test_a_publish_says_why_it_failed(api):
    for body, status, reason in [
        ({"topic": "a/#"}, 400, "not a topic"),
        ({"topic": "a", "qos": 3}, 400, "qos"),
        ({"topic": "a", "payload": {"base64": "?"}}, 400, "base64"),
        ({"topic": "$queue/none"}, 409, "no queue"),
        ({"topic": "a", "payload": "x" * (2 << 20)}, 413, "limit"),
    ]:
        assert reason in api.call("POST", "/v1/publish", body, status)["error"]


def test_a_watcher_takes_nothing_from_consumers_and_says_what_it_skips(api, broker, own):
    for taken in ["$queue/q", "$share/g/t", "a/%23/b"]:
        api.call("GET", f"/v1/subscribe?filter={taken}", status=400)
    watched = api.call("GET", "/v1/subscribe?filter=t&rate=2")
    publisher = own(MqttClient(broker.mqtt))
    for _ in range(50):
        publisher.send(Message("t", "é".encode() * 40_000))
    shown, skipped = 0, 0
    while shown + skipped < 50:
        line = next(watched)
        skipped += line.get("skipped", 0)
        if "topic" in line:
            assert (line["bytes"], line["payload"]) == (80_000, "é" * 32_768)
            shown += 1
    assert min(shown, skipped) > 0

    others = [api.open("GET", "/v1/subscribe?filter=t") for _ in range(15)]
    api.call("GET", "/v1/subscribe?filter=t", status=429)
    for response in others:
        response.close()
    eventually(lambda: len(api.call("GET", "/v1/clients")["clients"]) == 2)


def test_a_watcher_steps_aside_for_a_flood_and_comes_back(api, broker, binary):
    watched = api.call("GET", "/v1/subscribe?filter=t&rate=1")
    flood = [binary, "pub", "t", "--lines", "--qos=0", f"--mqtt={broker.mqtt}"]

    def pauses():
        subprocess.run(flood, input=b"x\n" * 20_000, check=True, timeout=TIMEOUT)
        return next(line for line in watched if "skipped" in line)["paused"]

    def sees_more():
        api.call("POST", "/v1/publish", {"topic": "t", "payload": "later"})
        return next(watched).get("payload") == "later"

    eventually(pauses)
    eventually(sees_more)


def test_clients_of_every_protocol_are_listed_a_page_at_a_time_and_kicked(api, broker, own):
    watcher = own(MqttClient(broker.mqtt, name="watcher"))
    for number in range(4):
        own(MqttClient(broker.mqtt, name=f"device{number}"))
    amqp = AmqpClient(broker.amqp, "device0")
    settings = {"bootstrap.servers": str(broker.kafka), "group.id": "g", "client.id": "reader"}
    own(Consumer(settings)).list_topics(timeout=TIMEOUT)

    found, after = [], ""
    while after is not None:
        page = api.call("GET", f"/v1/clients?containing=device&limit=2{after}")
        found += [(it["protocol"], it["client"]) for it in page["clients"]]
        after = page["next"] and f"&after={page['next']}"
    assert sorted(found) == [("amqp", "device0"), *(("mqtt", f"device{n}") for n in range(4))]
    listed = json.loads(broker.command("client", "list", "--protocol=kafka", "--json"))
    assert {it["client"] for it in listed["clients"]} == {"reader"}

    watcher.subscribe("$SYS/clients/+/device0")
    assert broker.command("client", "kick", "device0") == "closed 2 connection(s)\n"
    assert [json.loads(watcher.receive().payload)["reason"] for _ in range(2)] == ["kicked"] * 2
    with pytest.raises(Exception, match="an operator has closed"):
        amqp.subscribe("t")
    (row,) = broker.command("client", "list", "device1").splitlines()[1:]
    broker.command("client", "kick", "--connection", row.split()[0])
    assert len(broker.command("client", "list", "device").splitlines()) == 1 + 2


def test_metrics_count_what_happened(api, broker, own):
    broker.create_stream("s", "t")
    broker.command("queue", "create", "q", "--filter=t", "--max-size=2500")
    api.call("POST", f"/v1/groups/{quote(ODD)}/reset", {"to": "earliest", "stream": "s"})
    before = scrape(api)
    client = own(MqttClient(broker.mqtt))
    client.subscribe("t")
    for _ in range(5):
        client.send(Message("t", b"x" * 1000))
    api.call("POST", "/v1/publish", {"topic": "$queue/none"}, 409)
    after = scrape(api)

    expected = {
        ("messages_received_total", "mqtt"): 6,
        ("messages_delivered_total",): 5,
        ("messages_dropped_total", "queue_full"): 3,
        ("messages_dropped_total", "too_slow"): 0,
        ("messages_refused_total", "no_such_queue"): 1,
        ("group_lag", ODD, "s"): 5,
        ("stream_appended_total", "s"): 5,
        ("queue_waiting", "q"): 2,
        ("queue_messages_total", "q", "received"): 5,
        ("disk_available",): 1,
    }
    assert {key: after.get(key) for key in expected} == expected
    assert after["sync_seconds_bucket", "+Inf"] == after["sync_seconds_count",]
    assert after["sync_seconds_count",] >= before["sync_seconds_count",] + 5
    for core in map(str, range(broker.cores)):
        assert after["core_cpu_seconds_total", core] > before["core_cpu_seconds_total", core] > 0
    assert "3: 3 queue full" in broker.command("status")


def test_the_series_that_carry_a_name_are_bounded(api):
    for number in range(1003):
        api.open("POST", "/v1/queues", {"name": f"q{number:04}"}).read()
    api.call("POST", "/v1/streams", {"name": "s"}, 201)
    api.call("POST", f"/v1/groups/{'g' * 256}/reset", {"to": "earliest", "stream": "s"})
    values = scrape(api)
    assert sum(key[0] == "queue_waiting" for key in values) == 1000
    assert [values["metrics_omitted", kind] for kind in ["queue", "group", "stream"]] == [3, 1, 0]
