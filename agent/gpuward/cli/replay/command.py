"""The options of `gpuward replay`, its progress bar and its exit status."""

import contextlib
import os
import stat
import sys
from pathlib import Path

import click

from gpuward.cli.options import with_json, with_settings
from gpuward.util.errors import InputError

SMALLEST_WITH_PROGRESS = 1 << 24


@click.command()
@click.argument("file", type=click.Path(allow_dash=True, readable=False))
@with_json
@with_settings
def replay(
    file: str, as_json: bool, config_file: Path | None, assignments: tuple[str, ...]
) -> None:
    """Show which faults a saved kernel log would have raised.

    FILE is the output of `dmesg` or `journalctl -k`, or a syslog file, and may be compressed. Give
    - for standard input. If it has lines from several hosts, each host is evaluated separately.
    The patterns of health.rules are tried too.

    Exits with 1 if the agent would have tainted a node as unhealthy, with 2 if it cannot tell, and
    otherwise with 0.
    """
    from gpuward import config
    from gpuward.cli.replay.rendering import JsonReport, TextReport
    from gpuward.cli.replay.run import Replay
    from gpuward.cli.replay.saved_log import SavedLog

    policy = config.load(config_file, assignments).health.policy()
    report = JsonReport() if as_json else TextReport()
    name = "standard input" if file == "-" else file
    with contextlib.ExitStack() as stack:
        try:
            stream = stack.enter_context(open(0 if file == "-" else file, "rb"))  # noqa: PTH123
        except OSError as error:
            raise InputError(f"cannot read {name}: {error.strerror}") from None
        about = os.fstat(stream.fileno())
        if stat.S_ISCHR(about.st_mode) and not stream.isatty():
            os.set_blocking(stream.fileno(), False)  # Or we would wait at the end of /dev/kmsg.
        shows_progress = sys.stderr.isatty() and about.st_size >= SMALLEST_WITH_PROGRESS
        bar = stack.enter_context(
            click.progressbar(
                length=about.st_size, label="Reading", file=sys.stderr, hidden=not shows_progress
            )
        )
        patterns = [pattern for rule in policy.catalogue.rules.values() for pattern in rule.log]
        log = SavedLog(stream, name, patterns)
        replaying = Replay(log, policy)
        for signals, timeline in replaying.run():
            report.add(signals, timeline)
            if shows_progress:
                bar.update(stream.tell() - bar.pos)
    if replaying.is_complete and not log.has_kernel_lines:
        raise InputError(
            f"{name} has no kernel lines among its {log.lines}, so it says nothing about health; "
            "give the output of `dmesg` or `journalctl -k`"
        )
    report.write(replaying, sys.stdout.buffer)
    sys.stdout.buffer.flush()
    if replaying.would_taint:
        sys.exit(1)
    sys.exit(0 if replaying.is_complete else 2)
