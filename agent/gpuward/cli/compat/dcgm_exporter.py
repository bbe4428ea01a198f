"""`gpuward compat dcgm-exporter`: runs the agent from dcgm-exporter's flags and variables."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuward.cli.compat import dcgm_flags
from gpuward.cli.compat.dcgm_flags import Flag
from gpuward.cli.options import with_settings
from gpuward.util.errors import InputError, SettingError

if TYPE_CHECKING:
    from gpuward.config import Settings


@click.command("dcgm-exporter", cls=dcgm_flags.GoCommand)
@with_settings
def dcgm_exporter(config_file: Path | None, assignments: tuple[str, ...], **options: Any) -> None:
    """Run as a drop-in replacement for dcgm-exporter.

    It takes dcgm-exporter's flags and environment variables, and serves metrics under the same
    names. It writes nothing to the cluster, so it taints no node.
    """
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
    asked = ["compat.dcgm.enabled=true", f"kubernetes.pod_resources_socket={socket}"]
    if "no-hostname" in by_name:
        asked.append("compat.dcgm.hostname_label=none")
    if "debug" in by_name:
        asked.append("log.level=debug")
    for flag, value in flags.items():
        is_built_in = value in dcgm_flags.STOCK_LISTS and not Path(value).exists()
        if flag.setting and not is_built_in:
            asked.append(f"{flag.setting}={value}")
    try:
        return config.load(config_file, (*asked, *assignments), defaults=defaults)
    except SettingError as error:  # Name the flag that the user gave, and not its setting.
        flag_names = {f"--set {flag.setting}": f"--{flag.name}" for flag in flags}
        raise SettingError(flag_names.get(error.origin, error.origin), error.cause) from None


def _run(settings: "Settings", flags: dict[str, str]) -> None:
    from msgspec.structs import replace

    from gpuward.daemon.agent import Agent
    from gpuward.outputs.dcgm.counters import parse_counters
    from gpuward.util import tasks

    dcgm = settings.compat.dcgm
    config_map = flags.get("configmap-data", "none")
    follows_claims = "kubernetes-enable-dra" in flags
    reader = counters = None
    if config_map != "none" and config_map.count(":") != 1:
        raise InputError("write --configmap-data as NAMESPACE:NAME")
    if config_map != "none" or follows_claims or dcgm.pod_labels or dcgm.pod_uid:
        from gpuward.cluster.read_only import ReadOnlyCluster

        kubeconfig = settings.kubernetes.kubeconfig
        reader = ReadOnlyCluster(kubeconfig, settings.node, follows_slices=follows_claims)
    if reader and config_map != "none":
        namespace, _, name = config_map.partition(":")
        counters = parse_counters(
            reader.text_in(namespace, name, "metrics"), f"ConfigMap {config_map}"
        )
        compat = replace(settings.compat, dcgm=replace(dcgm, counters=None))
        settings = replace(settings, compat=compat)
    agent = Agent(settings, writes_to_cluster=False, reader=reader, counters=counters)
    tasks.run(agent.run())
