"""Imports pynvml in the sampler, without the modules that it would bring along and never use.

pynvml imports `ctypes.util.find_library` and does not call it. That one import loads `subprocess`,
`tempfile` and the compressors, which take over 1 MiB. So it is given a function that makes the
real import only when it is called.
"""

import importlib
import sys
from types import ModuleType

_DEFERRED = "ctypes.util"


def import_pynvml() -> None:
    if _DEFERRED in sys.modules:
        return
    stand_in = sys.modules[_DEFERRED] = ModuleType(_DEFERRED)
    vars(stand_in)["find_library"] = _find_library
    try:
        importlib.import_module("pynvml")
    finally:
        del sys.modules[_DEFERRED]


def _find_library(name: str) -> str | None:
    from ctypes.util import find_library

    return find_library(name)
