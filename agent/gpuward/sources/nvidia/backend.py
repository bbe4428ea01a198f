"""NVML's start-up and events, through pynvml. Runs in the sampler only."""

import ctypes
import glob
import os
from typing import Any

import pynvml

from gpuward.model.problems import ProblemCode
from gpuward.model.readings import Periods
from gpuward.model.return_codes import Meaning
from gpuward.sources.nvidia import peers
from gpuward.sources.nvidia.card import NvidiaCard
from gpuward.sources.nvidia.driver import OpenDriver
from gpuward.sources.nvidia.queries import address_of, meaning_of, optional
from gpuward.sources.sampler.backend import EVENT_WAIT_MS, Backend, Symbols, UnavailableError, load
from gpuward.sources.sampler.protocol import Job

NO_INSTANCE = 0xFFFFFFFF
DEVICE_FOLDER = "/dev"


def describe_error(error: Any) -> str:
    try:
        return f"{error} (NVML error {error.value})"
    except pynvml.NVMLError:  # Even the call that explains errors may be missing.
        return f"NVML error {error.value}"


def lacks_access(folder: str) -> bool:
    """Whether we may open no GPU's device file. NVML then lists none, as if all were broken."""
    # Not pathlib, whose import would cost every sampler 0.6 MiB.
    files = glob.glob(f"{glob.escape(folder)}/nvidia[0-9]*")  # noqa: PTH207
    # A container that was given no GPU has only nvidiactl.
    has_any = bool(files) or os.access(f"{folder}/nvidiactl", os.F_OK)
    return has_any and not any(os.access(file, os.R_OK | os.W_OK) for file in files)


class NvidiaBackend(Backend):
    """An open NVML."""

    def __init__(self, job: Job) -> None:
        # pynvml has no argument for a path; it uses this in place of its own search.
        library = pynvml.nvmlLib = load(job.library.path)
        self._symbols = Symbols(library)
        try:
            self._initialize(library)
            self.count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            if error.value == pynvml.NVML_ERROR_FUNCTION_NOT_FOUND:
                raise UnavailableError("it is not NVML: it cannot count devices") from None
            raise UnavailableError(describe_error(error), error.value) from None
        if self.count == 0 and lacks_access(DEVICE_FOLDER):
            self.close()
            raise UnavailableError(
                f"no permission to use {DEVICE_FOLDER}/nvidia*",
                problem=ProblemCode.DEVICE_FILES_DENIED,
            )
        self._driver = OpenDriver(
            self._symbols,
            Periods.at(job.interval),
            release=optional(pynvml.nvmlSystemGetDriverVersion) or "",
            events=optional(pynvml.nvmlEventSetCreate),
            indexes={},
            extras=job.extras,
        )
        self._cards: list[NvidiaCard] = []
        self._has_recounted = False

    def _initialize(self, library: ctypes.CDLL) -> None:
        if self._symbols["nvmlInitWithFlags"]:
            pynvml.nvmlInit()
        elif not self._symbols["nvmlInit_v2"]:
            raise UnavailableError("it is not NVML: it has no nvmlInit_v2")
        elif code := library.nvmlInit_v2():
            raise pynvml.NVMLError(code)

    def card(self, index: int) -> NvidiaCard:
        self._cards.append(NvidiaCard(self._driver, index))
        return self._cards[-1]

    def next_event(self) -> tuple[int, int, int | None] | None:
        if self._driver.events is None:
            return None
        try:
            event = pynvml.nvmlEventSetWait_v2(self._driver.events, EVENT_WAIT_MS)
        except pynvml.NVMLError:
            return None
        index = self._driver.indexes.get(address_of(event.device))
        if index is None or event.eventType != pynvml.nvmlEventTypeXidCriticalError:
            return None
        instance = None if event.gpuInstanceId == NO_INSTANCE else event.gpuInstanceId
        return index, event.eventData, instance

    def survey(self) -> str | None:
        try:
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            # If only the first count has ever worked, reopening would just repeat for ever.
            if not self._has_recounted or self._has_lost_gpu(error.value):
                return None
            return f"the driver has stopped counting its devices: {describe_error(error)}"
        self._has_recounted = True
        return None if count == self.count else f"the driver now lists {count} devices"

    def peer_statuses(self, indexes: list[int]) -> dict[int, dict[int, int]]:
        return peers.statuses_among(indexes)

    def _has_lost_gpu(self, code: int) -> bool:
        """If so, NVML must stay open: a new one may leave out a lost GPU, or not open at all."""
        return meaning_of(code) is Meaning.LOST or any(card.is_lost() for card in self._cards)

    def close(self) -> None:
        optional(pynvml.nvmlShutdown)
