"""Reads what another release stored. A value that this one does not know costs only itself."""

import contextlib
from typing import Any, TypeVar, cast, get_args, get_origin

import msgspec
from msgspec import Struct, ValidationError

from gpuward.model.faults import Action, Scope, Severity

T = TypeVar("T")

# A fault must stay active, and keep its taint, even if a later release has new words for these.
_STAND_INS: dict[Any, object] = {
    Action: Action.INSPECT,
    Severity: Severity.FAILED,
    Scope: Scope.NODE,
}


def salvage(raw: object, kind: type[T]) -> T:
    """As much of decoded JSON as fits `kind`. Raises ValidationError if none of it does."""
    try:
        return msgspec.convert(raw, kind, str_keys=True)
    except ValidationError:
        if (rest := _without_the_unknown(raw, kind)) is None:
            raise
        return cast(T, rest)


def _without_the_unknown(raw: object, kind: Any) -> object:
    container, arguments = get_origin(kind), get_args(kind)
    if container is dict and isinstance(raw, dict):
        return dict(_each([list(pair) for pair in raw.items()], tuple[arguments]))  # type: ignore[valid-type]
    if container is tuple and arguments[-1] is not ... and isinstance(raw, list):
        parts = zip(raw, arguments, strict=False)
        return tuple(salvage(*part) for part in parts) if len(raw) == len(arguments) else None
    if container in (list, tuple, frozenset) and isinstance(raw, list):
        return container(_each(raw, arguments[0]))
    if isinstance(raw, dict) and isinstance(kind, type) and issubclass(kind, Struct):
        members = {}
        for field in msgspec.structs.fields(kind):
            with contextlib.suppress(KeyError, ValidationError):
                members[field.name] = salvage(raw[field.encode_name], field.type)
            if field.required and field.name not in members:
                return None
        return kind(**members)
    return _STAND_INS.get(kind)


def _each(items: list[Any], kind: Any) -> list[Any]:
    kept = []
    for item in items:
        with contextlib.suppress(ValidationError):
            kept.append(salvage(item, kind))
    return kept
