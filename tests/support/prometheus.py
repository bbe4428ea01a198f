"""A real Prometheus on loopback."""

import contextlib
import json
import re
import subprocess
import urllib.error
import urllib.parse
import urllib.request

from tests.support import tools

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Prometheus:
    """A client of its API. A call gives an expression's values, or None while it is starting."""

    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def api(self, path, **parameters):
        url = f"{self.url}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            with DIRECT.open(url) as response:
                return json.load(response)["data"]
        except urllib.error.HTTPError as error:
            with error:
                if error.code != 503:  # Not merely starting.
                    raise AssertionError(f"{parameters}: {error.read().decode()}") from None
            raise

    def rows(self, expression):
        """(labels, value) of each series."""
        found = self.api("query", query=expression)["result"]
        return [(row["metric"], float(row["value"][1])) for row in found]

    def __call__(self, expression):
        with contextlib.suppress(OSError):
            return [value for _, value in self.rows(expression)]


@contextlib.contextmanager
def prometheus(folder, *ports, nodes=None, interval="1s", flags=(), **more_config):
    """Scrapes the ports as job `gpuward`. Those in `nodes`, by name, get a `node` target label."""
    targets = [{"targets": [f"127.0.0.1:{port}"]} for port in ports] + [
        {"targets": [f"127.0.0.1:{port}"], "labels": {"node": name}}
        for name, port in (nodes or {}).items()
    ]
    config = {
        "global": {"scrape_interval": interval, "evaluation_interval": interval},
        "scrape_configs": [
            {"job_name": "gpuward", "honor_labels": bool(nodes), "static_configs": targets}
        ],
        **more_config,
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    (port,) = tools.free_ports(1)
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=warn", *flags]
    server = subprocess.Popen(
        [tools.require("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{port}"], cwd=folder
    )
    try:
        yield Prometheus(port)
    finally:
        tools.stop(server)


def series_text(name, labels):
    """A series as OpenMetrics names it."""
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
    pairs = (f'{label}="{str(text).translate(escapes)}"' for label, text in labels.items())
    return f"{name}{{{','.join(pairs)}}}"


def in_prometheus_terms(steps):
    """A PodMonitor's relabelings, as the Prometheus Operator would write them."""
    return [
        {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in step.items()}
        for step in steps
    ]


def backfill(folder, lines):
    """Gives the Prometheus that will run in this folder a past, from lines of OpenMetrics."""
    with (folder / "past").open("w", encoding="utf-8") as past:
        past.writelines(f"{line}\n" for line in lines)
        past.write("# EOF\n")
    command = ["tsdb", "create-blocks-from", "openmetrics", "-q", "--max-block-duration=1000h"]
    subprocess.run([tools.require("promtool"), *command, "past", "data"], cwd=folder, check=True)
