import contextlib

import pytest

from tests.support.reading_bench import ReadingBench


@pytest.fixture
def gpus(node):
    return node.add("h100", 2)


@pytest.fixture
def watch(node):
    """Starts to read the simulated node as it is by now, and takes the first readings."""
    with contextlib.ExitStack() as stack:

        def start(**options):
            (driver,) = node.drivers.values()
            bench = ReadingBench(node, driver, **options)
            return stack.enter_context(contextlib.closing(bench)).tick().tick()

        yield start
