"""For those who come from dcgm-exporter."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuward.cli.compat import dcgm_flags
from gpuward.cli.compat.dcgm_flags import Flag
from gpuward.cli.options import echo, with_json, with_settings
from gpuward.util.errors import InputError

if TYPE_CHECKING:
    from gpuward.config import Settings

GENERATIONS = {
    "Volta and Turing (V100, T4)": False,
    "Ampere (A100, A30, A10)": False,
    "Ada (L4, L40S)": False,
    "Hopper (H100, H200)": True,
    "Blackwell (B200, GB200)": True,
}


@click.group()
def compat() -> None:
    """Stand in for dcgm-exporter, and see what would change."""


@compat.command()
@click.argument("csv", type=click.Path(path_type=Path))
@with_json
def check(csv: Path, as_json: bool) -> None:
    """List the fields of a counters file that would be lost. Exits with 1 if there are any."""
    from gpuward.outputs.dcgm.counters import read_counters

    counters = read_counters(csv)
    never = [counter.metric.name for counter in counters if not counter.is_served]
    need_gpm = [c.metric.name for c in counters if c.is_served and c.field and c.field.needs_gpm]
    lost = {name: never + need_gpm * (not has_gpm) for name, has_gpm in GENERATIONS.items()}
    lines = [f"{csv} lists {len(counters)} fields."]
    lines += [f"  {name}: {len(fields) or 'none'} lost" for name, fields in lost.items()]
    for heading, names in (
        ("Lost on every GPU, since gpuward does not serve them:", never),
        ("Lost before Hopper, where only DCGM's closed profiling module has them:", need_gpm),
    ):
        lines += ["", heading, *(f"  {name}" for name in names)] if names else []
    fields = [{"name": c.metric.name, "type": c.metric.kind} for c in counters]
    echo(as_json, {"fields": fields, "lost": lost}, "\n".join(lines))
    raise SystemExit(bool(never or need_gpm))


@compat.command()
@click.argument("old", metavar="OLD_URL")
@click.argument("new", metavar="NEW_URL")
@click.option(
    "--tolerance",
    default="10%",
    show_default=True,
    metavar="PERCENT",
    help="How far two values may be apart.",
)
@click.option("--ca-file", type=click.Path(path_type=Path), help="Trust it for https URLs.")
@with_json
def diff(old: str, new: str, tolerance: str, ca_file: Path | None, as_json: bool) -> None:
    """Compare two live exporters. Exits with 1 if the new lacks or changes what the old has."""
    from gpuward.cli.compat import diff
    from gpuward.config import values

    try:
        share = values.percent(tolerance) / 100
    except ValueError as error:
        raise InputError(f"--tolerance {tolerance}: {error}") from None
    pages = (diff.scrape(url, ca_file) for url in (old, new))
    found = diff.compare(*pages, tolerance=share)
    echo(as_json, found._asdict(), found.text)
    raise SystemExit(bool(found.differences))


@compat.command("dcgm-exporter", cls=dcgm_flags.GoCommand)
@with_settings
def dcgm_exporter(config_file: Path | None, assignments: tuple[str, ...], **options: Any) -> None:
    """Run as dcgm-exporter, on its flags and variables. Writes nothing to the cluster."""
    import logging
    import tempfile

    from gpuward.util import logs

    flags = dcgm_flags.given_flags(options)
    for flag in flags.keys() & dcgm_flags.REFUSED:
        raise InputError(f"--{flag.name} is not supported: {flag.help}")
    with tempfile.TemporaryDirectory(prefix="gpuward-") as folder:
        settings = _settings_for(flags, config_file, assignments, folder)
        logs.configure(settings.log.level, settings.log.format)
        if ignored := [f"--{flag.name}" for flag in flags if flag in dcgm_flags.IGNORED]:
            logging.getLogger(__name__).warning(
                "Ignored, as DCGM is not used: %s", " ".join(ignored)
            )
        _run(settings, {flag.name: value for flag, value in flags.items()})


def _settings_for(
    flags: dict[Flag, str], config_file: Path | None, assignments: tuple[str, ...], state_dir: str
) -> "Settings":
    from gpuward import config

    by_name = {flag.name: value for flag, value in flags.items()}
    socket = by_name.get("pod-resources-kubelet-socket", "") if "kubernetes" in by_name else "none"
    defaults = ["sampling.interval=30s", "dcu.library=none", f"state_dir={state_dir}"]
    asked = [
        "compat.dcgm.enabled=true",
        f"kubernetes.pod_resources_socket={socket}",
        *["compat.dcgm.hostname_label=none"] * ("no-hostname" in by_name),
        *["log.level=debug"] * ("debug" in by_name),
    ]
    for flag, value in flags.items():
        is_built_in = value in dcgm_flags.STOCK_LISTS and not Path(value).exists()
        if flag.setting and not is_built_in:
            asked.append(f"{flag.setting}={value}")
    try:
        return config.load(config_file, (*asked, *assignments), defaults=defaults)
    except InputError as error:
        origin, _, cause = str(error).partition(": ")
        names = {f"--set {flag.setting}": f"--{flag.name}" for flag in flags}
        raise InputError(f"{names.get(origin, origin)}: {cause}") from None


def _run(settings: "Settings", flags: dict[str, str]) -> None:

    from msgspec.structs import replace

    from gpuward.daemon.agent import Agent
    from gpuward.outputs.dcgm.counters import parse_counters
    from gpuward.util import tasks

    dcgm, source = settings.compat.dcgm, flags.get("configmap-data", "none")
    follows_claims = "kubernetes-enable-dra" in flags
    reader = counters = None
    if source != "none" and source.count(":") != 1:
        raise InputError("write --configmap-data as NAMESPACE:NAME")
    if source != "none" or follows_claims or dcgm.pod_labels or dcgm.pod_uid:
        from gpuward.cluster.read_only import ReadOnlyCluster

        kubeconfig = settings.kubernetes.kubeconfig
        reader = ReadOnlyCluster(kubeconfig, settings.node, follows_slices=follows_claims)
    if reader and source != "none":
        namespace, _, name = source.partition(":")
        counters = parse_counters(reader.text_in(namespace, name, "metrics"), f"ConfigMap {source}")
        compat = replace(settings.compat, dcgm=replace(dcgm, counters=None))
        settings = replace(settings, compat=compat)
    agent = Agent(settings, writes_to_cluster=False, reader=reader, counters=counters)
    tasks.run(agent.run())
