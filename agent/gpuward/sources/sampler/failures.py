"""Why a vendor's devices cannot be read: as a problem for people, and as a state for health."""

from typing import NamedTuple

from gpuward.model.drivers import DriverState
from gpuward.model.problems import Problem, ProblemCode
from gpuward.model.return_codes import Meaning, return_code
from gpuward.model.vendors import Vendor
from gpuward.sources.libraries import NotFoundError
from gpuward.sources.sampler.protocol import Unavailable

# Where several libraries fail in different ways, the first of these is the one to act on.
PROBLEM_PRIORITY = (
    ProblemCode.DEVICE_FILES_DENIED,
    ProblemCode.DRIVER_TIMEOUT,
    ProblemCode.LIBRARY_BROKEN,
)


class OpenFailure(NamedTuple):
    """A failed attempt to open a vendor's library."""

    code: ProblemCode
    cause: str
    state: DriverState = DriverState.UNUSABLE
    error_code: int = 0  # The library's return code, if it gave one.

    def as_problem(self, vendor: Vendor) -> Problem:
        text = f"No {vendor} devices for now, still looking: {self.cause}"
        return Problem("sampler", self.code, text, vendor, self.cause, self.error_code or None)


def not_found(vendor: Vendor, error: NotFoundError, *, has_cards: bool) -> OpenFailure:
    """There is no library. That is to be expected on a node without this vendor's cards."""
    if error.was_named:
        return OpenFailure(ProblemCode.LIBRARY_MISSING, str(error))
    if not has_cards:
        return OpenFailure(ProblemCode.LIBRARY_ABSENT, str(error))
    cause = (
        f"there are cards on the PCI bus, but {error}. Install the driver, check that "
        "host.root is where the host's files are mounted"
    )
    if setting := vendor.spec.library_setting:
        cause += f", or set {setting}"
    return OpenFailure(ProblemCode.LIBRARY_MISSING, cause)


def none_opened(vendor: Vendor, by_path: dict[str, Unavailable], *, timed_out: bool) -> OpenFailure:
    """Every library that was found has failed. `timed_out`: the last one never answered."""
    cause = "; ".join(f"{path}: {failure.reason}" for path, failure in by_path.items())
    problems = {failure.problem for failure in by_path.values()}
    urgent = [problem for problem in PROBLEM_PRIORITY if problem in problems]
    code = urgent[0] if urgent else ProblemCode.DRIVER_UNUSABLE
    if timed_out:
        return OpenFailure(code, cause, DriverState.OPENING)
    error_codes = [failure.code for failure in by_path.values() if failure.code is not None]
    if not error_codes:
        return OpenFailure(code, cause)

    def never_reached_driver(error_code: int) -> bool:
        return return_code(vendor, error_code).meaning is Meaning.NO_ACCESS

    # A library that reached the driver says more about it than one that did not.
    error_code = min(error_codes, key=never_reached_driver)
    state = DriverState.REFUSING if error_code else DriverState.EMPTY
    return OpenFailure(code, cause, state, error_code)
