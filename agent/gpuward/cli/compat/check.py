"""`gpuward compat check`: which fields of a dcgm-exporter counters file gpuward cannot serve."""

import sys
from pathlib import Path

import click

from gpuward.cli.options import with_json
from gpuward.cli.printing import echo

# Whether each generation has GPM, which is NVML's interface for profiling metrics.
HAS_GPM = {
    "Volta and Turing (V100, T4)": False,
    "Ampere (A100, A30, A10)": False,
    "Ada (L4, L40S)": False,
    "Hopper (H100, H200)": True,
    "Blackwell (B200, GB200)": True,
}


@click.command()
@click.argument("csv", type=click.Path(path_type=Path))
@with_json
def check(csv: Path, as_json: bool) -> None:
    """List the DCGM fields that you would lose by switching.

    CSV is the counters file that you give to dcgm-exporter. Exits with 1 if any of its fields would
    be lost on any generation of GPU.
    """
    from gpuward.outputs.dcgm.counters import read_counters

    counters = read_counters(csv)
    never = [counter.metric.name for counter in counters if not counter.is_served]
    need_gpm = [
        counter.metric.name
        for counter in counters
        if counter.is_served and counter.field and counter.field.needs_gpm
    ]
    lost = {name: never if has_gpm else never + need_gpm for name, has_gpm in HAS_GPM.items()}
    lines = [f"{csv} lists {len(counters)} fields."]
    lines += [f"  {name}: {len(fields) or 'none'} lost" for name, fields in lost.items()]
    for heading, names in (
        ("Lost on every GPU, since gpuward does not serve them:", never),
        ("Lost before Hopper, where only DCGM's closed profiling module has them:", need_gpm),
    ):
        if names:
            lines += ["", heading, *(f"  {name}" for name in names)]
    fields = [{"name": counter.metric.name, "type": counter.metric.kind} for counter in counters]
    echo(as_json, {"fields": fields, "lost": lost}, "\n".join(lines))
    if never or need_gpm:
        sys.exit(1)
