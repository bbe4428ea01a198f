"""Checks that the load test has the library, kernel module and memory that it needs."""

import contextlib
from collections.abc import Iterator

from gpuward.cli.doctor.facts import Facts
from gpuward.cli.doctor.findings import CannotRunError, Finding, listed, ok, problem, warning
from gpuward.model.vendors import Vendor
from gpuward.sources.libraries import NotFoundError
from gpuward.sources.load_test import memory_limit, runtimes


def load_test(facts: Facts) -> Iterator[Finding]:
    settings = facts.in_force()
    if settings.validation.load_test == "none":
        return
    # Only `required` holds a node that cannot be tested.
    finding = problem if settings.validation.load_test == "required" else warning
    found = []
    for vendor in facts.vendors():
        cannot = f"No {vendor.spec.noun} can be tested"
        try:
            runtimes.find(vendor, settings)
        except NotFoundError as error:
            found.append(finding(f"{cannot}: {error}.", "Install it, or give its path."))
            continue
        modules = settings.host.sysfs / "module"
        is_loaded = vendor is Vendor.NVIDIA and (modules / "nvidia").is_dir()
        if is_loaded and not (modules / "nvidia_uvm").is_dir():
            text = "CUDA needs the nvidia-uvm module, which is not loaded. A pod cannot load it."
            found.append(warning(text, "Run `nvidia-modprobe -u -c 0` on the host at each boot."))
    yield from found
    cards = 0
    with contextlib.suppress(CannotRunError):
        cards = sum(map(facts.device_count, facts.vendors()))
    limit = memory_limit.read()
    if limit is not None and (at_once := memory_limit.tests_within(limit, cards)) < cards:
        text = f"The memory limit of {limit >> 20} MiB has room for {at_once} of {cards} tests."
        yield (warning if at_once else finding)(text, f"{memory_limit.way_out(cards)}.")
    elif facts.vendors() and not found:
        nouns = listed(f"{vendor.spec.noun}s" for vendor in facts.vendors())
        yield ok(f"The load test has its library for {nouns}.")
