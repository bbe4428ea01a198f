"""The calls that discovery makes on one GPU, through pynvml."""

import contextlib
import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

import pynvml

from gpuward._fast.derived import ResetRequired
from gpuward.model.metrics import slot
from gpuward.model.readings import SampleStatus
from gpuward.model.return_codes import Meaning, return_code
from gpuward.model.vendors import Vendor
from gpuward.sources.sampler.backend import Sampling, SilentDeviceError

T = TypeVar("T")
Handle = Any


def address_of(handle: Handle) -> int:
    return ctypes.cast(handle, ctypes.c_void_p).value or 0


def meaning_of(code: int) -> Meaning:
    return return_code(Vendor.NVIDIA, code).meaning


def optional(query: Callable[..., Any], *arguments: object) -> Any:
    """The answer to a query that is about no single GPU, or None."""
    with contextlib.suppress(pynvml.NVMLError, UnicodeDecodeError):
        return query(*arguments)
    return None


class Queries:
    """The maker of one GPU's pynvml calls. Like a plan's steps, each beats and notes its code."""

    def __init__(self) -> None:
        self.sampling: Sampling | None = None
        self.reset_step = ResetRequired([slot("reset_required")])
        self.code: int = pynvml.NVML_SUCCESS  # Of the latest call.

    @property
    def meaning(self) -> Meaning:
        return meaning_of(self.code)

    def ask(self, query: Callable[..., T], *arguments: object) -> T | None:
        """The query's answer, or None. Raises SilentDeviceError if the GPU is lost."""
        self.code = pynvml.NVML_SUCCESS
        try:
            return query(*arguments)
        except UnicodeDecodeError:
            return None
        except pynvml.NVMLError as error:
            self.note_code(error.value)
            return None
        finally:
            if self.sampling:
                self.sampling.beat()

    def note_code(self, code: int) -> None:
        """Keep a return code. Raises SilentDeviceError if it says that the GPU is lost."""
        self.code = code
        if self.meaning is Meaning.LOST:
            raise SilentDeviceError(code, SampleStatus.LOST)
        if self.meaning is Meaning.RESET_REQUIRED:
            self.reset_step.asked_in_discovery = True
