import sys
import time
from pathlib import Path

import click

from gpuward.cli.options import (
    echo,
    echo_text,
    read_duration,
    with_agent,
    with_json,
    with_patience,
    with_settings,
)


@click.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, allow_dash=True),
    default=".",
    help="A new file, a folder, or - for stdout. Default: this folder.",
)
@with_patience
@with_agent
@with_json
@with_settings
def report(
    output: Path,
    timeout: str,
    url: str | None,
    ca_file: Path | None,
    as_json: bool,
    config_file: Path | None,
    assignments: tuple[str, ...],
) -> None:
    """Write one archive of evidence, for a ticket or an RMA.

    It has the cards' identity, the faults and their history, flight recordings, the drivers'
    kernel lines, what doctor finds, and the settings without secrets. It needs no agent.
    """
    from gpuward.cli.client.agent import AgentClient
    from gpuward.cli.doctor.facts import Scene
    from gpuward.cli.report import archive
    from gpuward.cli.report.evidence import Evidence
    from gpuward.cluster.names import label_value
    from gpuward.config.loader import load_with_origins

    to_stdout = str(output) == "-"
    if to_stdout and (as_json or sys.stdout.isatty()):
        raise click.UsageError("--output - needs a pipe or a file, with no --json and no `exec -t`")
    settings, origins = load_with_origins(config_file, assignments)
    scene = Scene(settings, read_duration("--timeout", timeout, "1s", "1h"))
    evidence = Evidence(scene, origins, AgentClient.find(settings, url, ca_file))
    evidence.gather(needs_agent=bool(url))
    when = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(evidence.made))
    name = f"gpuward-{label_value(evidence.node)}-{when}"
    content = archive.pack(name, evidence.files, evidence.made)
    for gap in evidence.gaps if not as_json else ():
        echo_text(f"Missing. {gap}", err=True)
    if to_stdout:
        sys.stdout.buffer.write(content)
        return
    target = output / f"{name}.tar.gz" if output.is_dir() else output
    archive.save(target, content)
    result: dict[str, object] = {
        "path": str(target),
        "files": [*evidence.files],
        "gaps": evidence.gaps,
    }
    echo(as_json, result, f"Wrote {target}, with {len(evidence.files)} files.")
