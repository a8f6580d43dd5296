"""The dashboard in Chromium, and what other pages in the same browser cannot do.

With TERCET_SCREENSHOTS set to a directory, every view is saved there.
"""

import os
import shutil
import subprocess
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from broker import Broker
from clients import TIMEOUT, Message
from clients.http_api import Api, eventually
from clients.mqtt import MqttClient

MARKUP = "<img src=x onerror=alert(1)><b>bold"
VIEWS = {
    "overview": "Received",
    "clients": "pump-7",
    "streams": "billing",
    "streams/stream/telemetry": "Home topic",
    "streams/group/billing": "It has no members",
    "queues": "jobs",
    "queues/jobs": "21.5",
}


@pytest.fixture(scope="module")
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # Two names lead to loopback, and no other leads anywhere.
    rules = "MAP mq.test 127.0.0.1, MAP other.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    flags = ["--headless", "--disable-gpu", "--no-proxy-server", f"--host-resolver-rules={rules}"]
    # Chromium does not start as root with its sandbox.
    for flag in flags + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as driver:
        yield driver


class Page:
    def __init__(self, driver, broker):
        self.driver = driver
        self._root = f"http://{broker.http}/"

    def open(self, view, expected):
        self.driver.get(f"{self._root}#{view}")
        self.expect(expected)

    def text(self, selector="body"):
        script = "return document.querySelector(arguments[0])?.innerText ?? ''"
        return self.driver.execute_script(script, selector)

    def expect(self, words, selector="body"):
        eventually(lambda: words in self.text(selector))

    def submit(self, verb, **values):
        form = self.driver.find_element(By.XPATH, f"//form[button[.='{verb}']]")
        for name, value in values.items():
            form.find_element(By.NAME, name).clear()
            form.find_element(By.NAME, name).send_keys(value)
        form.find_element(By.CSS_SELECTOR, "[type=submit]").click()

    def count(self, selector):
        return len(self.driver.find_elements(By.CSS_SELECTOR, selector))

    def complaints(self):
        """Script errors, and whatever the page's policy has blocked."""
        return [it for it in self.driver.get_log("browser") if it["source"] != "network"]


@pytest.fixture
def page(chromium, broker):
    page = Page(chromium, broker)
    page.complaints()
    yield page
    assert page.complaints() == []
    chromium.get("about:blank")


def test_every_view_fits_wide_and_narrow_in_light_and_dark(page, broker, own):
    broker.create_stream("telemetry", "sensors/#", partitions=3)
    broker.command("queue", "create", "jobs", "--filter=sensors/+/heat", "--dead-letter=failed")
    broker.command("group", "reset", "billing", "--to=earliest", "--stream=telemetry")
    client = own(MqttClient(broker.mqtt, name="pump-7"))
    reading = Message("sensors/hall/heat", b"21.5", [("unit", "celsius")])
    client.send(reading)

    def look(view):
        for width, height in [(1280, 900), (375, 800)]:
            size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
            page.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
            backgrounds = set()
            for scheme in ["light", "dark"]:
                media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
                page.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
                body = page.driver.find_element(By.TAG_NAME, "body")
                backgrounds.add(body.value_of_css_property("background-color"))
                assert body.get_property("scrollWidth") <= width, view
                if directory := os.environ.get("TERCET_SCREENSHOTS"):
                    whole = size | {"height": max(500, body.get_property("scrollHeight"))}
                    page.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", whole)
                    name = view.replace("/", "-")
                    page.driver.save_screenshot(f"{directory}/{name}-{width}-{scheme}.png")
            assert len(backgrounds) == 2
        page.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})

    page.open("messages", "Live view")
    page.submit("Watch", filter="sensors/#")
    page.expect("0 seen")
    client.send(reading)
    page.expect("unit=celsius")
    look("messages")
    page.open("explain", "without sending")
    page.submit("Explain", topic=reading.topic, payload="21.5", headers="unit=celsius")
    page.expect("application property unit")
    assert "queued at QoS 1" in page.text()
    look("explain")
    for view, words in VIEWS.items():
        page.open(view, words)
        look(view)


def test_the_charts_follow_the_traffic_and_the_page_says_when_the_broker_is_gone(page, broker, own):
    broker.create_stream("s", "t")
    page.open("overview", "Received 0/s")
    client = own(MqttClient(broker.mqtt))

    def is_moving():
        client.send(Message("t", b"x"))
        text = page.text()
        return "Received 0/s" not in text and "Sync p99 \N{EN DASH}" not in text

    eventually(is_moving)
    assert page.count("meter") == broker.cores
    assert page.count("path.series-0[d*=L]") >= 3
    broker.kill_and_restart()
    page.expect("does not answer", "#alert")


def test_what_clients_chose_stays_text(page, broker, own):
    broker.create_stream("s", f"{MARKUP}/#")
    broker.command("queue", "create", "q", f"--filter={MARKUP}/#")
    broker.command("group", "reset", f"{MARKUP}/%", "--to=earliest", "--stream=s")
    subscriber = own(MqttClient(broker.mqtt, name=f"{MARKUP}\u202e"))
    subscriber.subscribe("#")

    page.open("messages", "Live view")
    page.submit("Watch")
    page.expect("0 seen")
    page.submit("Publish", topic=MARKUP, payload=MARKUP, headers=f"n={MARKUP}")
    assert subscriber.receive() == Message(MARKUP, MARKUP.encode(), [("n", MARKUP)])
    eventually(lambda: page.text("tbody").count(MARKUP) == 3)
    page.submit("Publish", topic="a/#")
    page.expect("is not a topic")
    assert page.count("main img, td b") == 0
    page.open("explain", "without sending")
    page.submit("Explain", topic=MARKUP, payload=MARKUP)
    page.expect(f"{MARKUP}/#")
    group = quote(f"{MARKUP}/%", safe="")
    for view, words in [
        ("streams", f"{MARKUP}/%: 1"),
        (f"streams/group/{group}", f"Group {MARKUP}/%"),
        ("queues/q", f"{MARKUP}\t{MARKUP}"),
        (f"queues/{quote(MARKUP)}", f'no queue named "{MARKUP}"'),
        ("clients", MARKUP + r"\u{202e}"),
    ]:
        assert page.count("main img, td b, h2 b") == 0
        page.open(view, words)

    # The live view has ended with its page, so one client is left.
    eventually(lambda: page.count("tbody tr") == 1)
    page.driver.find_element(By.XPATH, "//button[.='Kick']").click()
    page.driver.switch_to.alert.accept()
    page.expect("No such client is connected")


class Blank(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("content-type", "text/html")
        self.end_headers()
        self.wfile.write(b"<body>another page")

    def log_message(self, *_):
        pass


def test_another_origin_or_name_cannot_use_the_api(chromium, binary, tmp_path):
    flags = ["--http-hosts=mq.test"]
    with (
        closing(Broker(binary, tmp_path / "data", flags=flags)) as broker,
        ThreadingHTTPServer(("127.0.0.1", 0), Blank) as other,
    ):
        threading.Thread(target=other.serve_forever, daemon=True).start()
        api, port = Api(broker.http), broker.http.port
        broker.command("queue", "create", "q")
        api.call("POST", "/v1/publish", {"topic": "$queue/q"})

        def purge(page, host, **options):
            chromium.get(page)
            script = "return fetch(...arguments).then((it) => it.status, () => null)"
            url = f"http://{host}:{port}/v1/queues/q/purge"
            return chromium.execute_script(script, url, {"method": "POST", **options})

        as_json = {"headers": {"content-type": "application/json"}}
        for host in ["127.0.0.1", "mq.test"]:
            for page in ["127.0.0.1", "other.test"]:
                for options in [as_json, {"mode": "no-cors"}]:
                    assert not purge(f"http://{page}:{other.server_port}/", host, **options)
        # As after a name has been pointed at the broker: the page is of the same origin.
        assert purge(f"http://other.test:{port}/healthz", "other.test", **as_json) == 403
        assert api.call("GET", "/v1/queues/q")["waiting"] == 1
        assert purge(f"http://mq.test:{port}/", "mq.test", **as_json) == 200
        assert api.call("GET", "/v1/queues/q")["waiting"] == 0
        other.shutdown()


def test_the_page_needs_the_login_that_the_api_does(page, broker, binary):
    add = [binary, "user", "add", "--admin", "ops", f"--http={broker.http}"]
    subprocess.run(add, input=b"pencil", check=True, timeout=TIMEOUT)
    assert Api(broker.http).open("GET", "/").getheader("www-authenticate").startswith("Basic ")
    with closing(MqttClient(broker.mqtt, name="pump-7", login=("ops", "pencil"))):
        page.driver.get(f"http://ops:pencil@{broker.http}/#clients")
        page.expect("pump-7\tops")
