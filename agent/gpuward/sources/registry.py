"""The sources that the agent runs beside its devices' samplers."""

from pkgutil import resolve_name

from gpuward.sources.source import Source, SourceContext

# Each names a function from a `SourceContext` to a `Source`, or to None where it is turned off.
SOURCES = [
    "gpuward.sources.kernel_log.follower:create",
    "gpuward.sources.host.watcher:HostWatcher",
    "gpuward.sources.command_rules.source:CommandRules",
]


def create_sources(context: SourceContext) -> list[Source]:
    return [source for name in SOURCES if (source := resolve_name(name)(context))]
