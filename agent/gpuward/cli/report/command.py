"""The options of `gpuward report`, and where its archive goes."""

import sys
import time
from pathlib import Path

import click

from gpuward.cli.node_option import remote_agent, url_unless_node, with_node_argument, with_why
from gpuward.cli.options import (
    read_duration,
    with_agent,
    with_driver_timeout,
    with_json,
    with_settings,
)
from gpuward.cli.printing import echo, echo_text


@click.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, allow_dash=True),
    default=".",
    help="Where to write it: a new file, a folder, or - for stdout. Default: the current folder.",
)
@click.option(
    "--device",
    metavar="DEVICE",
    help="Only what its vendor needs for this card's return: its index, UUID, serial or PCI "
    "address. A card that has been taken out is named by its UUID or serial.",
)
@with_driver_timeout
@with_agent
@with_why
@with_node_argument
@with_json
@with_settings
def report(
    output: Path,
    device: str | None,
    timeout: str,
    url: str | None,
    ca_file: Path | None,
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Collect evidence for a support ticket in one archive.

    The archive has the cards' serial numbers, the faults and their history, the readings of the
    minute before each fault, the NICs' and PCIe paths' counters, the drivers' lines from the
    kernel's log, what `gpuward doctor` finds, and the settings without their secrets. It needs no
    running agent.
    """
    from gpuward.cli.client.agent import AgentClient
    from gpuward.cli.client.on_node import report_on
    from gpuward.cli.doctor.facts import Facts
    from gpuward.cli.report import archive
    from gpuward.cli.report.card import CardReport
    from gpuward.cli.report.node import NodeReport
    from gpuward.config.loader import load_with_origins

    to_stdout = str(output) == "-"
    if to_stdout and (as_json or sys.stdout.isatty()):
        raise click.UsageError("--output - needs a pipe or a file, with no --json and no `exec -t`")
    settings, origins = load_with_origins(config_file, assignments)
    url = url_unless_node(url)
    if remote := remote_agent(settings):
        about, made = f"{remote.name}-{device}" if device else remote.name, time.time()
        content, files, gaps = report_on(remote, timeout, device)
    else:
        facts = Facts(settings, read_duration("--timeout", timeout, "1s", "1h"))
        agent = AgentClient.find(settings, url, ca_file)
        evidence: CardReport | NodeReport
        if device is None:
            evidence = NodeReport(facts, agent)
            evidence.gather(origins, needs_agent=bool(url))
            about = evidence.node
        else:
            evidence = CardReport(facts, agent)
            card = evidence.gather(device, needs_agent=bool(url))
            about = card.serial or card.uuid or f"{evidence.node}-{card.subject}"
        made, files, gaps = evidence.made, [*evidence.files], evidence.gaps
        content = archive.pack(_name_of(about, made), evidence.files, made)
    if not as_json:
        for gap in gaps:
            echo_text(f"Missing. {gap}", err=True)
    if to_stdout:
        sys.stdout.buffer.write(content)
        return
    target = output / f"{_name_of(about, made)}.tar.gz" if output.is_dir() else output
    archive.save(target, content)
    result: dict[str, object] = {"path": str(target), "files": files, "gaps": gaps}
    echo(as_json, result, f"Wrote {target}, with {len(files)} files.")


def _name_of(about: str, made: float) -> str:
    from gpuward.cluster.names import label_value

    return f"gpuward-{label_value(about)}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(made))}"
