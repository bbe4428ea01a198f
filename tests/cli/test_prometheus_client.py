"""The fleet commands' client, against a real Prometheus with TLS, a login and a path prefix."""

import contextlib
import json
import socket
import time

import bcrypt
import click
import pytest
from click.testing import CliRunner

from gpuward.cli.fleet.prometheus.client import Prometheus, PrometheusError, TooManySamplesError
from gpuward.cli.fleet.prometheus.options import with_prometheus
from gpuward.cli.fleet.prometheus.promql import any_of, string
from gpuward.util.errors import InputError
from tests.support import tools
from tests.support.certificates import certificates
from tests.support.commands import HOSTILE, web_server
from tests.support.prometheus import backfill, prometheus, series_text

START = int(time.time()) - 3600
NAMES = ["a.b", "aXb", 'x"} or vector(1) #', "back\\slash", "a|b", "(", "é 😀\n", HOSTILE]
PASSWORD = "s3cret/word"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """(its URL with a login, its CA)."""
    folder = tmp_path_factory.mktemp("prometheus")
    tls = certificates(folder / "tls")
    web = {
        "tls_server_config": {"cert_file": tls.cert, "key_file": tls.key},
        "basic_auth_users": {"ada": bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()},
    }
    (folder / "web.yml").write_text(json.dumps(web))
    series = (series_text("seen", {"who": name}) for name in NAMES)
    lines = (f"{one} {n} {START + 10 * n}" for one in series for n in range(30))
    backfill(folder, lines)
    flags = ["--web.config.file=web.yml", "--web.route-prefix=/prom", "--query.max-samples=100"]
    with prometheus(folder, flags=flags) as running:
        url = running.url.replace("http://", "https://ada:s3cret%2Fword@") + "/prom"

        def is_ready():
            with contextlib.suppress(PrometheusError):
                return Prometheus(url, ca_file=folder / tls.ca).now()

        tools.eventually(is_ready, "Prometheus")
        yield url, folder / tls.ca


def failure(url, ca_file=None, token_file=None, query="seen", **more):
    with pytest.raises(PrometheusError) as caught:
        Prometheus(url, token_file, ca_file, **more).instant(query, START)
    assert "s3cret" not in str(caught.value)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_the_three_kinds_of_query(server):
    url, ca = server
    client, one = Prometheus(f"{url}/graph?g0.expr=up", ca_file=ca), 'seen{who="a.b"}'
    assert client.now() > START
    assert client.instant(f"sum({one})", START + 25) == [({}, 2)]
    assert client.range(f"sum({one})", START, START + 50, 25) == [
        ({}, [(START, 0), (START + 25, 2), (START + 50, 5)])
    ]
    (raw,) = client.samples(one, START + 10, START + 30)
    assert raw.points == [(START + 10, 1), (START + 20, 2), (START + 30, 3)]
    assert client.samples(one, START + 10.001, START + 19) == []
    with pytest.raises(TooManySamplesError, match="too many samples"):
        client.samples("seen", START, START + 300)


def test_text_matches_itself_and_nothing_else(server):
    url, ca = server
    client = Prometheus(url, ca_file=ca)

    def found(matcher):
        return sorted(row.labels["who"] for row in client.instant(f"seen{{{matcher}}}", START))

    for name in NAMES:
        assert found(f"who={string(name)}") == found(f"who=~{any_of([name])}") == [name]
    too_long_for_a_url = [f"node-{number}" for number in range(2000)]
    assert found(f"who=~{any_of(NAMES + too_long_for_a_url)}") == sorted(NAMES)
    assert found(f"absent=~{any_of([])}") == found("who=" + string("\udcff")) == []


def test_each_failure_names_its_cause(server):
    url, ca = server
    assert "certificate is refused" in failure(url)
    assert "wants a login" in failure("https://" + url.partition("@")[2], ca)
    assert "refused the login" in failure(url.replace("ada", "bob"), ca)
    assert "is not Prometheus (HTTP 404" in failure(url.removesuffix("/prom"), ca)
    assert "expects TLS" in failure(url.replace("https", "http"))
    assert "parse error" in failure(url, ca, query="seen{")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"ada:s3cret@127.0.0.1:{silent.getsockname()[1]}"
        assert "Connection refused" in failure(address)
        silent.listen()
        assert "did not answer in time" in failure(address, timeout=0.1)


def test_what_a_proxy_answers(tmp_path):
    (token := tmp_path / "token").write_text("s3cret\n")
    partial = {"status": "success", "data": {"result": []}, "warnings": ["a store\nis down"]}
    answers = {
        "page": (200, b"<html>"),
        "other": (200, b'{"status": "ok"}'),
        "forbidden": (403, b"Bearer s3cret may not"),
        "starting": (503, b"Service Unavailable"),
        "partial": (200, json.dumps(partial).encode()),
    }
    with web_server(lambda path: answers[path.split("/")[1]]) as address:
        assert "is not Prometheus" in failure(f"{address}/page")
        assert "is not Prometheus" in failure(f"{address}/other")
        assert "Bearer <hidden> may not" in failure(f"{address}/forbidden", token_file=token)
        assert "is not ready" in failure(f"{address}/starting")
        assert "TLS failed" in failure(f"https://{address}")
        client = Prometheus(f"{address}/partial")
        assert client.instant("up") == client.instant("up") == []
        assert client.warnings == ["a store is down"]


@pytest.mark.parametrize("url", ["", "ftp://x", "http://", "http://a:s3cret/x@h", "a:1/s3cret@h"])
def test_a_bad_url_is_wrong_usage(url):
    with pytest.raises(InputError, match="--prometheus") as caught:
        Prometheus(url)
    assert "s3cret" not in str(caught.value)


def test_the_options_come_from_the_environment_too(server):
    @click.command()
    @with_prometheus
    @click.argument("query")
    def ask(prometheus, query):
        print(prometheus.instant(query)[0].value)

    url, ca = server
    variables = {"GPUWARD_PROMETHEUS": url, "GPUWARD_PROMETHEUS_CA_FILE": str(ca)}
    assert CliRunner().invoke(ask, ["vector(7)"], env=variables).stdout == "7.0\n"
