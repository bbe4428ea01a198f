"""What was written against a release works with every later one, so no name may go."""

import pytest

from tests.support.offered_names import offered, released


def test_every_released_name_is_still_offered():
    names = released()
    assert names
    if missing := sorted(names - offered(names)):
        pytest.fail("\n".join(["Released, but no longer offered:", *missing]), pytrace=False)
