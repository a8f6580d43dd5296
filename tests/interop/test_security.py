"""Outside clients of each protocol log in over TLS, and meet the access list."""

import asyncio
import os
import subprocess
from contextlib import closing

import aiokafka
import confluent_kafka
import kafka
import proton
import pytest
from proton.utils import BlockingConnection, LinkDetached
from test_tls import context, files, port, run  # noqa: F401

from broker import Broker
from clients import TIMEOUT
from clients.java import java_command
from clients.party import NODE
from clients.process import PATIENCE

MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
RULES = """
[[rules]]
allow = ["publish", "subscribe"]
topic = "u/{user}/#"
[[rules]]
allow = ["publish", "subscribe"]
stream = "{user}"
[[rules]]
allow = ["subscribe"]
group = "{user}*"
"""


@pytest.fixture(scope="module")
def certificates(files):  # noqa: F811
    return files


@pytest.fixture(scope="module")
def guarded(binary, certificates):
    """ann is added by a command, and Mosquitto's own tool hashes the passwords of old and older."""
    (certificates / "tercet.toml").write_text(
        'tls_certificate = "broker.both"\ntls_client_ca = "ca.pem"\n'
        f'tls_client_certificates = "optional"\n{RULES}'
    )
    flags = [f"--{name}=tls://0" for name in ("mqtt", "mqtt-ws", "kafka", "amqp")]
    flags += [f"--config={certificates}/tercet.toml"]
    broker = Broker(binary, certificates / "guarded", flags=flags)
    add = [binary, "user", "add", "ann", f"--http={broker.http}"]
    subprocess.run(add, input="pencil\n", text=True, check=True, timeout=TIMEOUT)
    passwords = certificates / "passwd"
    for user, how in (("old", ["-c"]), ("older", ["-H", "sha512"])):
        assert run("mosquitto_passwd", *how, "-b", passwords, user, "pencil").returncode == 0
    broker.command("user", "import", str(passwords))
    for user in ("ann", "bob", "old"):
        broker.create_stream(user, f"u/{user}/#")
    yield broker
    broker.stop()


def mosquitto(guarded, certificates, tool, *arguments):
    where = ["-h", "localhost", "-p", port(guarded, "mqtt"), "--cafile", certificates / "ca.pem"]
    return run(tool, *where, "-V", 5, "-q", 1, *arguments)


@pytest.mark.parametrize("user", ["ann", "old", "older"])
def test_mosquitto_logs_in_and_keeps_to_its_own_topics(guarded, certificates, user, name):
    def retain(password, topic):
        return mosquitto(
            guarded,
            certificates,
            "mosquitto_pub",
            "-u",
            user,
            "-P",
            password,
            "-r",
            "-t",
            topic,
            "-m",
            "x",
        )

    assert "Bad User Name or Password" in retain("pen", f"u/{user}/{name}").stderr
    assert "Not authorized" in retain("pencil", f"u/bob/{name}").stderr
    assert retain("pencil", f"u/{user}/{name}").stderr == ""
    read = ["-u", user, "-P", "pencil", "-t", f"u/+/{name}", "-C", 1, "-v"]
    assert mosquitto(guarded, certificates, "mosquitto_sub", *read).stdout == f"u/{user}/{name} x\n"


def test_a_certificate_is_a_login_and_nothing_is_none(guarded, certificates):
    def publish(topic, *login):
        return mosquitto(guarded, certificates, "mosquitto_pub", *login, "-t", topic, "-n").stderr

    own = ["--cert", certificates / "device.pem", "--key", certificates / "device.key"]
    assert publish("u/device/x", *own) == ""
    assert "Not authorized" in publish("u/ann/x", *own, "-u", "ann")
    assert "Not authorized" in publish("u/device/x")


def test_mqtt_js_proves_its_password_with_scram_over_websocket(guarded, certificates):
    script = """
        const [url, ca, password] = process.argv.slice(1), crypto = require("crypto");
        const hmac = (key, text) => crypto.createHmac("sha256", key).update(text).digest();
        const say = (text) => ({ authenticationMethod: "SCRAM-SHA-256",
                                 authenticationData: Buffer.from(text) });
        const client = require("mqtt").connect(url, { ca: require("fs").readFileSync(ca),
            protocolVersion: 5, reconnectPeriod: 0, properties: say("n,,n=ann,r=abc") });
        let expected;
        client.handleAuth = (packet, answer) => {
            const challenge = packet.properties.authenticationData.toString();
            const [r, s, i] = challenge.split(",").map((field) => field.slice(2));
            const salted = crypto.pbkdf2Sync(password, Buffer.from(s, "base64"), +i, 32, "sha256");
            const signed = `n=ann,r=abc,${challenge},c=biws,r=${r}`;
            const key = hmac(salted, "Client Key");
            const mask = hmac(crypto.createHash("sha256").update(key).digest(), signed);
            const proof = Buffer.from(key.map((byte, at) => byte ^ mask[at])).toString("base64");
            expected = "v=" + hmac(hmac(salted, "Server Key"), signed).toString("base64");
            const properties = say(`c=biws,r=${r},p=${proof}`);
            answer(undefined, { cmd: "auth", reasonCode: 0x18, properties });
        };
        client.on("error", (error) => { console.log(error.code); client.end(true); });
        client.on("connect", ({ properties }) => {
            console.log(properties.authenticationData.toString() === expected);
            client.end();
        });
    """
    where = [f"wss://localhost:{port(guarded, 'mqtt-ws')}", certificates / "ca.pem"]
    assert run(*NODE, "-e", script, *where, "pencil").stdout == "true\n"
    assert run(*NODE, "-e", script, *where, "pen").stdout == f"{0x86}\n"


def librdkafka(guarded, certificates, mechanism, password="pencil", user="ann"):
    return {
        "bootstrap.servers": f"localhost:{port(guarded, 'kafka')}",
        "security.protocol": "sasl_ssl",
        "ssl.ca.location": str(certificates / "ca.pem"),
        "sasl.mechanism": mechanism,
        "sasl.username": user,
        "sasl.password": password,
    }


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_librdkafka_produces_and_consumes_in_a_group(guarded, certificates, mechanism, name):
    settings, errors = librdkafka(guarded, certificates, mechanism), []
    producer = confluent_kafka.Producer(settings)
    for topic in ("ann", "bob"):
        producer.produce(topic, name, on_delivery=lambda it, _: errors.append(it))
        assert producer.flush(PATIENCE) == 0
    assert [error and error.name() for error in errors] == [None, "TOPIC_AUTHORIZATION_FAILED"]

    def first_from(group):
        joined = {"group.id": group, "group.protocol": "consumer", "auto.offset.reset": "earliest"}
        with closing(confluent_kafka.Consumer(settings | joined)) as consumer:
            consumer.subscribe(["ann"])
            while not (message := consumer.poll(PATIENCE)).error():
                if message.value() == name.encode():
                    return "found"
            return message.error().str()

    assert first_from(f"ann-{name}") == "found"
    assert "authorization failed" in first_from("bob").lower()


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_kcat_is_told_of_a_wrong_password_and_sees_only_its_own(guarded, certificates, mechanism):
    def listing(password):
        settings = librdkafka(guarded, certificates, mechanism, password)
        return run("kcat", "-L", "-m", 3, *(f"-X{key}={value}" for key, value in settings.items()))

    assert '1 topics:\n  topic "ann"' in listing("pencil").stdout
    assert "the user name or password is wrong" in listing("pen").stderr


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_the_python_kafka_clients_log_in(guarded, certificates, mechanism):
    settings = {
        "bootstrap_servers": f"localhost:{port(guarded, 'kafka')}",
        "security_protocol": "SASL_SSL",
        "ssl_context": context(certificates),
        "sasl_mechanism": mechanism,
        "sasl_plain_username": "ann",
        "sasl_plain_password": "pencil",
    }
    with closing(kafka.KafkaProducer(**settings)) as producer:
        first = producer.send("ann", b"x").get(PATIENCE).offset

    async def produce():
        async with aiokafka.AIOKafkaProducer(**settings) as producer:
            return await producer.send_and_wait("ann", b"x")

    assert asyncio.run(produce()).offset == first + 1


@pytest.mark.parametrize(
    ("mechanism", "module"),
    [("PLAIN", "plain.PlainLoginModule"), ("SCRAM-SHA-512", "scram.ScramLoginModule")],
)
def test_kafkas_own_client_logs_in(guarded, certificates, tmp_path, mechanism, module):
    (tmp_path / "client.properties").write_text(
        f"security.protocol=SASL_SSL\nsasl.mechanism={mechanism}\nssl.truststore.type=PEM\n"
        f"ssl.truststore.location={certificates}/ca.pem\n"
        f"sasl.jaas.config=org.apache.kafka.common.security.{module} required"
        ' username="ann" password="pencil";\n'
    )
    topics = [*java_command("org.apache.kafka.tools.TopicCommand"), "--list"]
    topics += ["--bootstrap-server", f"localhost:{port(guarded, 'kafka')}"]
    listed = run(*topics, "--command-config", tmp_path / "client.properties")
    assert listed.stdout == "ann\n", listed.stderr


def proton_connection(guarded, certificates, own=None, **login):
    domain = proton.SSLDomain(proton.SSLDomain.MODE_CLIENT)
    domain.set_trusted_ca_db(str(certificates / "ca.pem"))
    domain.set_peer_authentication(proton.SSLDomain.VERIFY_PEER_NAME)
    if own:
        domain.set_credentials(*(str(certificates / f"{own}.{it}") for it in ("pem", "key")), None)
    url = f"amqps://localhost:{port(guarded, 'amqp')}"
    return closing(BlockingConnection(url, TIMEOUT, ssl_domain=domain, **login))


@pytest.mark.parametrize(
    ("user", "login"),
    [
        ("ann", {"user": "ann", "password": "pencil", "allowed_mechs": "PLAIN"}),
        ("device", {"own": "device", "allowed_mechs": "EXTERNAL"}),
    ],
)
def test_proton_logs_in_and_keeps_to_its_own_topics(guarded, certificates, user, login, name):
    with proton_connection(guarded, certificates, **login) as connection:
        receiver = connection.create_receiver(f"/topics/u/+/{name}")
        connection.create_sender(f"/topics/u/{user}/{name}").send(proton.Message(body="x"))
        assert receiver.receive().body == "x"
        with pytest.raises(LinkDetached, match="unauthorized-access"):
            connection.create_sender("/topics/u/bob/x")


def test_proton_is_refused_a_wrong_password(guarded, certificates):
    with pytest.raises(proton.ConnectionException, match="unauthorized-access"):
        proton_connection(guarded, certificates, user="ann", password="pen")


def test_rhea_logs_in(guarded, certificates):
    script = """
        const [port, ca] = process.argv.slice(1);
        const connection = require("rhea").connect({ host: "localhost", port, transport: "tls",
            ca: require("fs").readFileSync(ca), username: "old", password: "pencil" });
        const sender = connection.open_sender("/streams/old");
        sender.once("sendable", () => sender.send({ body: 1 }));
        connection.on("accepted", () => { console.log("accepted"); connection.close(); });
    """
    sent = run(*NODE, "-e", script, port(guarded, "amqp"), certificates / "ca.pem")
    assert sent.stdout == "accepted\n", sent.stderr


def test_tercet_pub_takes_its_login_from_the_environment(guarded, binary):
    def publish(password):
        command = [binary, "pub", "u/ann/x", "x", f"--mqtt={guarded.mqtt}"]
        login = {"TERCET_USER": "ann", "TERCET_PASSWORD": password}
        return subprocess.run(command, env=os.environ | login, timeout=TIMEOUT).returncode

    assert (publish("pencil"), publish("pen")) == (0, 1)


def test_a_listener_beyond_loopback_needs_a_user_or_leave_to_let_anyone_in(binary, tmp_path):
    def start(text):
        """In a network of its own, where no address leads out. Returns its first words."""
        (tmp_path / "tercet.toml").write_text(text)
        flags = [f"--{name}=off" for name in ("mqtt", "mqtt-ws", "kafka", "http")]
        flags += ["--amqp=0.0.0.0:0", "--config=tercet.toml", "--cores=1", "--log-level=error"]
        command = ["unshare", "--map-root-user", "--net", binary, *flags]
        with subprocess.Popen(
            command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            line = process.stdout.readline()
            process.terminate()
            return line

    for text in ["", 'allow_anonymous = "loopback"', "allow_anonymous = false"]:
        assert "beyond loopback, and there is no user" in start(text), text
    for text in ["allow_anonymous = true", '[[users]]\nname = "ann"\npassword = "pencil"']:
        assert start(text).split()[0] == "amqp", text
