import tempfile
from pathlib import Path

import pytest

from tests.soak.cases import CASES
from tests.soak.run import soak
from tests.soak.troubles import TROUBLES


@pytest.mark.timeout(600)
def test_the_short_soak():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        size = {"minutes": 0, "rounds": len(CASES), "at_once": 2}
        figures = dict(soak(Path(folder), seed=1, interval="100ms", **size))
    assert figures["Played"].keys() == {*CASES, *TROUBLES, "rounds", "load tests", "kill -9"}
