"""Outside clients over TLS, with certificates that OpenSSL made, and through HAProxy."""

import json
import random
import shutil
import socket
import ssl
import subprocess
import time
from contextlib import closing, suppress
from queue import Queue

import proton
import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from proton.utils import BlockingConnection

from broker import Broker
from clients import TIMEOUT, Message, free_addresses
from clients.java import java_command
from clients.kafka import KafkaProducer
from clients.mqtt import MqttClient
from clients.party import NODE
from clients.process import PATIENCE, Process

AUTHORITY = """
[ca]
default_ca = own
[own]
database = index
crlnumber = number
certificate = ca.pem
private_key = ca.key
default_md = sha256
default_crl_days = 1
"""
# Larger than a record, and than what the broker encrypts for one send.
LARGE = random.Random(1).randbytes(300_000)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The broker's key is RSA, and its certificate has only the name localhost."""
    directory = tmp_path_factory.mktemp("certificates")

    def openssl(words):
        subprocess.run(["openssl", *words.split()], cwd=directory, check=True, capture_output=True)

    def issue(name, key, more):
        named = f"-subj /CN={name} -keyout {name}.key -out {name}.pem"
        openssl(f"req -x509 -nodes -newkey {key} {named} {more}")
        both = "".join((directory / f"{name}.{kind}").read_text() for kind in ("pem", "key"))
        (directory / f"{name}.both").write_text(both)

    curve = "ec -pkeyopt ec_paramgen_curve:P-256"
    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:false"
    issue("ca", curve, "-addext keyUsage=keyCertSign,cRLSign")
    issue("broker", "rsa:2048", f"{signed} -addext subjectAltName=DNS:localhost")
    issue("device", curve, signed)
    issue("stolen", curve, signed)
    for name, text in {"ca.conf": AUTHORITY, "index": "", "number": "01\n"}.items():
        (directory / name).write_text(text)
    openssl("ca -config ca.conf -revoke stolen.pem")
    openssl("ca -config ca.conf -gencrl -out crl.pem")
    openssl("crl -in crl.pem -outform DER -out crl.der")
    return directory


@pytest.fixture(scope="module")
def secured(binary, files):
    flags = [f"--{name}=tls://0" for name in ("mqtt", "mqtt-ws", "kafka", "amqp", "http")]
    flags += ["--mqtt=0?proxy", "--kafka=tls://0?proxy"]
    given = {
        "certificate": "broker.pem",
        "key": "broker.key",
        "client-ca": "ca.pem",
        "crl": "crl.der",
    }
    flags += [f"--tls-{setting}={files / name}" for setting, name in given.items()]
    broker = Broker(binary, files / "data", flags=flags)
    yield broker
    broker.stop()


def port(broker, name):
    return broker.listeners[f"{name}-tls"].port


def context(files, name="device", newest=ssl.TLSVersion.TLSv1_3):
    made = ssl.create_default_context(cafile=files / "ca.pem")
    made.load_cert_chain(files / f"{name}.both")
    made.maximum_version = newest
    return made


def run(*command):
    words = [str(word) for word in command]
    return subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize(("listener", "transport"), [("mqtt", "tcp"), ("mqtt-ws", "websockets")])
def test_paho_hears_its_own_messages(secured, files, name, listener, transport, version):
    client, heard = Client(CallbackAPIVersion.VERSION2, name, transport=transport), Queue()
    client.on_message = lambda _client, _data, message: heard.put(message.payload)
    client.tls_set_context(context(files, newest=version))
    client.connect("localhost", port(secured, listener))
    client.loop_start()
    try:
        client.subscribe(name, 1)
        for payload in (b"small", LARGE, b"after"):
            client.publish(name, payload, 1)
            assert heard.get(timeout=TIMEOUT) == payload
    finally:
        client.disconnect()
        client.loop_stop()


def test_mosquitto_and_curl_need_a_certificate_that_is_not_revoked(secured, files, name):
    publish = ["mosquitto_pub", "-h", "localhost", "-p", port(secured, "mqtt"), "-q", 1]
    publish += ["--cafile", files / "ca.pem", "-t", name, "-m", "x"]
    curl = ["curl", "-sSf", "--noproxy", "*", "--cacert", files / "ca.pem"]
    curl += [f"https://localhost:{port(secured, 'http')}/v1/status"]
    for own, is_let_in in (("device", True), ("stolen", False), (None, False)):
        identity = ["--cert", files / f"{own}.pem", "--key", files / f"{own}.key"] if own else []
        assert (run(*publish, *identity).returncode == 0) == is_let_in, own
        fetched = run(*curl, *identity)
        assert (fetched.returncode == 0) == is_let_in, own
        assert not is_let_in or json.loads(fetched.stdout)["cores"] == 2


def librdkafka_settings(files):
    return {
        "security.protocol": "ssl",
        "ssl.endpoint.identification.algorithm": "https",
        "ssl.ca.location": str(files / "ca.pem"),
        "ssl.certificate.location": str(files / "device.pem"),
        "ssl.key.location": str(files / "device.key"),
    }


def test_kafka_clients_come_back_by_the_name_in_the_certificate(secured, files, name):
    bootstrap, settings = f"localhost:{port(secured, 'kafka')}", librdkafka_settings(files)
    secured.create_stream(name, name)
    with closing(KafkaProducer(bootstrap, name, settings)) as producer:
        producer.produce([{"value": LARGE.hex()}])
    flags = [f"-X{setting}={value}" for setting, value in settings.items()]
    assert (
        run("kcat", "-C", "-b", bootstrap, "-t", name, "-eq", *flags).stdout == LARGE.hex() + "\n"
    )

    (files / "java.properties").write_text(
        "security.protocol=SSL\nssl.truststore.type=PEM\nssl.keystore.type=PEM\n"
        f"ssl.truststore.location={files}/ca.pem\nssl.keystore.location={files}/device.both\n"
    )
    offsets = [*java_command("org.apache.kafka.tools.GetOffsetShell"), "--topic", name]
    found = run(
        *offsets, "--bootstrap-server", bootstrap, "--command-config", files / "java.properties"
    )
    assert found.stdout == f"{name}:0:1\n", found.stderr


def test_proton_hears_what_mqtt_js_sends_over_websocket(secured, files, name):
    domain = proton.SSLDomain(proton.SSLDomain.MODE_CLIENT)
    domain.set_trusted_ca_db(str(files / "ca.pem"))
    domain.set_peer_authentication(proton.SSLDomain.VERIFY_PEER_NAME)
    domain.set_credentials(str(files / "device.pem"), str(files / "device.key"), None)
    url = f"amqps://localhost:{port(secured, 'amqp')}"
    script = """
        const [url, topic, ca, both] = process.argv.slice(1), read = require("fs").readFileSync;
        const options = { ca: read(ca), cert: read(both), key: read(both), reconnectPeriod: 0 };
        const client = require("mqtt").connect(url, options);
        client.publish(topic, "x".repeat(300000), { qos: 1 }, () => client.end());
    """
    with closing(BlockingConnection(url, TIMEOUT, ssl_domain=domain)) as connection:
        receiver = connection.create_receiver(f"/topics/{name}")
        wss = f"wss://localhost:{port(secured, 'mqtt-ws')}"
        sent = run(*NODE, "-e", script, wss, name, files / "ca.pem", files / "device.both")
        assert sent.returncode == 0, sent.stderr
        assert bytes(receiver.receive().body) == b"x" * 300_000


def await_listener(address):
    deadline = time.monotonic() + TIMEOUT
    while time.monotonic() < deadline:
        with suppress(ConnectionRefusedError), socket.create_connection(address):
            return
    raise AssertionError(f"nothing listens on {address}")


@pytest.mark.parametrize("header", ["send-proxy", "send-proxy-v2 proxy-v2-options ssl,crc32c"])
def test_haproxy_ends_tls_or_passes_it_through(secured, files, tmp_path, name, header):
    ending, passing = free_addresses(2)
    (tmp_path / "haproxy.cfg").write_text(
        "global\n maxconn 100\n"
        "defaults\n mode tcp\n timeout connect 1m\n timeout client 1m\n timeout server 1m\n"
        f"listen ending\n bind {ending} ssl crt {files}/broker.both\n"
        f" server tercet {secured.listeners['mqtt-proxy']} {header}\n"
        f"listen passing\n bind {passing}\n"
        f" server tercet {secured.listeners['kafka-proxy-tls']} {header}\n"
    )
    haproxy = [
        shutil.which("haproxy") or "/usr/sbin/haproxy",
        "-db",
        "-f",
        tmp_path / "haproxy.cfg",
    ]
    with closing(Process(haproxy)), closing(MqttClient(secured.mqtt)) as watcher:
        await_listener(passing)
        watcher.subscribe(name)
        publish = ["mosquitto_pub", "-h", "localhost", "-p", ending.port, "-t", name, "-m", "old"]
        assert run(*publish, "--cafile", files / "ca.pem", "-q", 1).returncode == 0
        assert watcher.receive() == Message(name, b"old")

        flags = [f"-X{setting}={value}" for setting, value in librdkafka_settings(files).items()]
        listed = run("kcat", "-L", "-J", "-b", f"localhost:{passing.port}", *flags)
        assert json.loads(listed.stdout)["brokers"][0]["name"] == f"localhost:{passing.port}"
