"""`mosquitto_pub`, `mosquitto_sub` and `mosquitto_rr`, in each version of MQTT."""

import subprocess
import threading

import pytest

from clients import TIMEOUT
from clients.device import PAHO, Device, Publish

ONLY_MQTT_5 = pytest.mark.parametrize("version", ["mqttv5"])


class Subscriber:
    """A `mosquitto_sub` that has had its SUBACK."""

    def __init__(self, command, layout):
        # Its debug lines are the only sign of the SUBACK.
        command = ["stdbuf", "--output=L", *command, "--debug", "-F", f"> {layout}"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.watchdog = threading.Timer(TIMEOUT, self.process.kill)
        self.watchdog.start()
        assert any(line.startswith("Subscribed") for line in self.process.stdout)

    def receive(self):
        return next(line[2:-1] for line in self.process.stdout if line.startswith("> "))

    def close(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        self.watchdog.cancel()


class Tools:
    def __init__(self, broker, version, own):
        self.broker, self.version, self.own = broker, version, own

    def command(self, tool, arguments):
        host, port = self.broker.mqtt
        return [
            f"mosquitto_{tool}",
            "-h",
            host,
            "-p",
            str(port),
            "-V",
            self.version,
            *arguments.split(),
        ]

    def run(self, tool, arguments, text=None):
        command = self.command(tool, arguments)
        done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=TIMEOUT)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    def subscribe(self, arguments, layout="%q %r %t %p"):
        return self.own(Subscriber(self.command("sub", arguments), layout))


@pytest.fixture(params=["mqttv31", "mqttv311", "mqttv5"])
def version(request):
    return request.param


@pytest.fixture
def tools(broker, version, own):
    return Tools(broker, version, own)


def test_each_qos_passes_from_pub_to_sub(tools):
    subscriber = tools.subscribe("-t a/+ -q 2")
    for qos in (0, 1, 2):
        tools.run("pub", f"-t a/b -q {qos} -m one --repeat 50")
        assert [subscriber.receive() for _ in range(50)] == [f"{qos} 0 a/b one"] * 50


def test_a_retained_message_is_set_and_cleared(tools):
    tools.run("pub", "-t a/b -q 1 -r -m on")
    subscriber = tools.subscribe("-t a/# -q 1")
    assert subscriber.receive() == "1 1 a/b on"
    subscriber.close()
    tools.run("pub", "-t a/b -q 1 -r -n")
    subscriber = tools.subscribe("-t a/# -q 1")
    tools.run("pub", "-t a/c -q 1 -m live")
    assert subscriber.receive() == "1 0 a/c live"


def test_a_will_goes_out_only_for_a_client_that_dies(tools):
    watcher = tools.subscribe("-t wills -q 2")
    tools.run("pub", "-t a -n --will-topic wills --will-payload left")
    tools.subscribe("-t a --will-topic wills --will-payload died --will-qos 1").close()
    assert watcher.receive() == "1 0 wills died"


def test_rr_gets_its_reply(broker, own, tools):
    responder = own(Device(PAHO, broker.mqtt, 5, "responder"))
    responder.subscribe("ask")
    command = tools.command("rr", f"-t ask -e answer -m ping -q 1 -W {TIMEOUT:.0f}")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as requester:
        request = responder.receive()
        responder.publish(Publish("answer", "pong"))
        assert requester.communicate()[0] == "pong\n"
    assert request.payload == "ping"
    assert request.response_topic == ("answer" if tools.version == "mqttv5" else None)


@ONLY_MQTT_5
def test_properties_and_aliases_pass_from_pub_to_sub(tools):
    identified = "-t a -q 1 -D subscribe subscription-identifier 7"
    subscriber = tools.subscribe(identified, layout="%t %C %R %D %F %P %S")
    properties = [
        "content-type text/plain",
        "response-topic r",
        "correlation-data c",
        "payload-format-indicator 1",
        "user-property k v",
        "topic-alias 1",
    ]
    # After the first message it sends only the alias.
    tools.run("pub", "-t a -q 1 -m x --repeat 3 -D publish " + " -D publish ".join(properties))
    assert [subscriber.receive() for _ in range(3)] == ["a text/plain r c 1 k:v 7"] * 3


def test_a_durable_session_is_resumed_after_kill_9(broker, tools):
    tools.run("sub", "-c -i device -t a -q 2 -E")
    for qos in (1, 2):
        tools.run("pub", f"-t a -q {qos} -m kept")
    broker.kill_and_restart()
    assert tools.run("sub", "-c -i device -t other -C 2 -F %q:%t:%p") == ["1:a:kept", "2:a:kept"]


def test_the_members_of_a_shared_subscription_take_turns(tools):
    members = [tools.subscribe("-t $share/workers/jobs -q 1", layout="%p") for _ in range(2)]
    for job in range(6):
        tools.run("pub", f"-t jobs -q 1 -m {job}")
    assert sorted(member.receive() for member in members for _ in range(3)) == list("012345")


@ONLY_MQTT_5
def test_sys_topics_have_mosquittos_names(tools):
    for name in ("version", "uptime", "clients/connected", "messages/received"):
        [value] = tools.run("sub", f"-t $SYS/broker/{name} -C 1")
        assert value
