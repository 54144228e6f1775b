import json
import os
import socket
import weakref
from contextlib import closing
from http.client import HTTPConnection

import pytest
from prometheus_client.parser import text_string_to_metric_families

from actedge.common.errors import ActedgeError
from actedge.runtime.outputs import HttpSettings, OutputSettings, open_outputs
from actedge.runtime.results import Event
from support.mosquitto import find_program, wait_until

ODD = '<img src=x onerror="document.title=1">\\ & é'


def opened(sources=("hall", ODD), **settings):
    http = HttpSettings(**{"listen": 0} | settings)
    return open_outputs(OutputSettings(http=http), live=True, sources=sources)


def get(outputs, path, **headers):
    with closing(HTTPConnection(outputs.url.removeprefix("http://"), timeout=60)) as connection:
        connection.request("GET", path, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read()


def test_metrics(make_result, make_notice):
    with opened() as outputs:
        fall = Event("start", "hall", 0, 1, "fall", 0.9, rule="fell")
        outputs.write(make_result(source="hall", latency_ms=50, events=[fall]))
        outputs.write(make_result(source="hall", latency_ms=20_000, dropped=4))
        outputs.write(make_notice(Event("offline", ODD, 0, reason="refused"), source=ODD))
        families = text_string_to_metric_families(get(outputs, "/metrics")[1].decode())
    values = {
        (sample.name.removeprefix("actedge_"), *sorted(sample.labels.values())): sample.value
        for family in families
        for sample in family.samples
    }
    expected = {
        ("frames_total", "hall"): 2,
        ("frames_total", ODD): 0,
        ("dropped_frames_total", "hall"): 4,
        ("source_online", "hall"): 1,
        ("source_online", ODD): 0,
        ("people", "hall"): 1,
        ("events_total", "fall", "fell", "hall", "start"): 1,
        ("latency_seconds_bucket", "0.025", "hall"): 0,
        ("latency_seconds_bucket", "0.05", "hall"): 1,
        ("latency_seconds_bucket", "10.0", "hall"): 1,
        ("latency_seconds_count", "hall"): 2,
        ("latency_seconds_sum", "hall"): 20.05,
        ("output_failures_total", "http"): 0,
    }
    assert {key: values[key] for key in expected} == expected


def test_health_names_offline_cameras_and_fails_only_without_results(make_result, make_notice):
    def health():
        code, body = get(outputs, "/healthz")
        return code, json.loads(body)["health"], json.loads(body)["offline"]

    with opened() as outputs:
        assert health() == (503, "starting", ["hall", ODD])
        outputs.write(make_result(source="hall"))
        outputs.write(make_notice(Event("offline", ODD, 0), source=ODD))
        outputs.write(make_notice(source=ODD))
        assert health() == (200, "degraded", [ODD])
        outputs.write(make_result(source=ODD))
        assert health() == (200, "ok", [])
    with opened(["hall"], stuck_s=0.01) as outputs:
        outputs.write(make_result(source="hall"))
        wait_until(lambda: health() == (503, "stuck", []))


def test_requests_that_are_refused():
    with opened() as outputs:
        for host in ("localhost:9", "127.0.0.1", "[::1]:80"):
            assert get(outputs, "/", Host=host)[0] == 200
        for host in ("example.test", "localhost.example.test", "127.0.0.1.example.test", "[", ""):
            assert get(outputs, "/view", Host=host)[0] == 403
        assert get(outputs, "/listener.py")[0] == 404
        assert get(outputs, "/view?only=2")[0] == get(outputs, "/view?side=x")[0] == 400
    with opened(preview=False) as outputs:
        assert [get(outputs, path)[0] for path in ("/", "/view", "/metrics")] == [404, 404, 200]


@pytest.mark.parametrize(("settings", "code"), [({}, 404), ({"preview": True}, 200)])
def test_a_port_open_to_other_machines_has_a_preview_only_if_asked(settings, code, caplog):
    with opened(listen="0.0.0.0:0", **settings) as outputs:
        outputs.url = outputs.url.replace("0.0.0.0", "127.0.0.1")
        assert [get(outputs, path)[0] for path in ("/", "/view", "/metrics")] == [code, code, 200]
    assert ("The preview is off" in caplog.text) == (code == 404)


def test_a_port_in_use_is_a_clear_error():
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(ActedgeError, match="already in use"),
        opened(listen=taken.getsockname()[1]),
    ):
        pass


def test_no_frame_is_kept_until_someone_watches(make_result):
    with opened() as outputs:
        result = make_result(source="hall", grey=9)
        outputs.write(result)
        result = weakref.ref(result)
        assert result() is None and b"JFIF" not in get(outputs, "/view")[1]
        outputs.write(make_result(source="hall", grey=9))
        assert get(outputs, "/view")[1].count(b"JFIF") == 1
        assert b"JFIF" not in get(outputs, "/view?after=1")[1]


@pytest.fixture
def browser(tmp_path):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = find_program("chromium")
    flags = [
        "headless",
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
        "window-size=1400,900",
    ]
    flags += [f"user-data-dir={tmp_path}", *(["no-sandbox"] if os.geteuid() == 0 else [])]
    for flag in flags:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(find_program("chromedriver"))) as driver:
        yield driver


_TILES = """
return [...document.querySelectorAll(".camera:not([hidden])")].map((tile) => [
  tile.querySelector(".name").textContent,
  tile.dataset.state,
  Math.round(tile.querySelector("canvas").getContext("2d").getImageData(2, 2, 1, 1).data[1] / 10),
]);
"""


@pytest.mark.service
def test_the_page_shows_many_cameras_live(browser, make_result, make_notice):
    names = [ODD, *(f"camera {number}" for number in range(11))]

    def shows(expected):
        for name, state, grey in expected:
            if state == "online":
                outputs.write(make_result(source=name, grey=10 * grey))
        return browser.execute_script(_TILES) == expected

    def text():
        return browser.find_element("tag name", "body").text

    with opened(names, stuck_s=600) as outputs:
        browser.get(outputs.url)
        for first_grey in (1, 12):
            tiles = [[name, "online", first_grey + index] for index, name in enumerate(names)]
            wait_until(lambda: shows(tiles))  # noqa: B023
        fall = Event("start", ODD, 1, 7, "<b>fall</b>", 0.9, unix_s=1e9)
        offline = Event("offline", ODD, 2, reason="rtsp://me:s3cret@cam stalled")
        outputs.write(make_notice(fall, offline, source=ODD))
        tiles[0][1] = "offline"
        wait_until(lambda: shows(tiles))
        assert "<b>fall</b> started" in text() and "11 of 12 cameras online" in text()
        assert "stalled" in text() and "s3cret" not in text() and browser.title == "actedge"
        browser.find_elements("class name", "camera")[5].click()
        wait_until(lambda: shows([[names[5], "online", 3]]))
        assert [line for line in browser.get_log("browser") if line["level"] == "SEVERE"] == []
    wait_until(lambda: "No connection to the device" in text())
