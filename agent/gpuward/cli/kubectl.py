"""kubectl's options for choosing a cluster, which may come before or after the command.

No command takes them as arguments. `--kubeconfig` and `--namespace` reach it as settings, through
`--set`, and `client.api_server` asks for the context.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Decorated = TypeVar("Decorated", bound=Callable[..., Any])

_KEY = "gpuward.cluster"
_SETTINGS = {"kubeconfig": "kubernetes.kubeconfig", "namespace": "kubernetes.namespace"}
_OPTIONS = {
    ("--kubeconfig",): ("FILE", "Use this kubeconfig. Default: as kubectl does."),
    ("--context",): ("NAME", "Use this context of the kubeconfig."),
    ("-n", "--namespace"): ("NAME", "The agents' namespace."),
}


def given() -> dict[str, str]:
    """The values of the options that are on the command line, by their names."""
    context = click.get_current_context(silent=True)
    return context.meta.get(_KEY, {}) if context else {}


def as_assignments(others: tuple[str, ...]) -> tuple[str, ...]:
    """The values of `--set`, with `--kubeconfig` and `--namespace` overriding their settings."""
    ours = {_SETTINGS[name]: value for name, value in given().items() if name in _SETTINGS}
    kept = (one for one in others if one.partition("=")[0].strip() not in ours)
    return (*kept, *(f"{key}={value}" for key, value in ours.items()))


def _remember(context: click.Context, option: click.Parameter, value: str | None) -> None:
    if value:
        context.meta.setdefault(_KEY, {})[option.name] = value


# Eager, so that `--set` comes after them.
_REMEMBERED: dict[str, Any] = {"callback": _remember, "is_eager": True, "expose_value": False}


def with_cluster(command: Decorated) -> Decorated:
    """Add the options, to a command or to the function that is to become one."""
    for names, (metavar, text) in _OPTIONS.items():
        command = click.option(*names, metavar=metavar, help=text, **_REMEMBERED)(command)
    return command
