"""`make hardware`'s check as a test, on machines that have a real GPU or DCU."""

import pytest

from tests.hardware.check import check, find_libraries


@pytest.mark.parametrize("vendor", ["nvidia", "hygon"])
def test_readings_agree_with_the_vendors_tools(vendor):
    libraries, reasons = find_libraries()
    if vendor not in libraries:
        pytest.skip(f"no real {vendor} device: {reasons}")
    assert check(vendor, libraries[vendor]) == []
