from array import array
from math import inf, nan

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuward._fast.encoder import Template
from gpuward.model.metrics import DEVICE_UP
from gpuward.sinks.prometheus.exposition import Format, render
from gpuward.sinks.prometheus.route import negotiate
from tests.support.agent import Scrape

DECIMALS = st.builds(
    lambda n, places: n / 10**places, st.integers(-(2**60), 2**60), st.integers(0, 9)
)


def text_of(value):
    return Template([(b"", [(b"", array("d", [value]), 0)])]).render().decode()


@settings(max_examples=2000, deadline=None, derandomize=True)
@given(st.floats(allow_nan=False, allow_infinity=False) | DECIMALS)
def test_numbers_parse_back_exactly(value):
    assert float(text_of(value)) == value


@pytest.mark.parametrize("text", ["0", "-8", "0.87", "312.68", "0.000001", "85520809984", "-0.5"])
def test_usual_numbers_are_short(text):
    assert text_of(float(text)) == f"{text}\n"


def test_absent_values_leave_no_line_and_no_empty_family():
    values = array("d", [nan, 1, inf])
    page = Template(
        [(b"#a\n", [(b"a ", values, 0)]), (b"#b\n", [(b"b ", values, n) for n in (1, 2)])]
    )
    assert page.render(b"end") == b"#b\nb 1\nend"
    values[0], values[1] = 2, nan
    assert page.render() == b"#a\na 2\n"


def test_a_template_cannot_read_outside_its_arrays():
    values = array("d", [1])
    with pytest.raises(IndexError):
        Template([(b"", [(b"", values, 1)])])
    page = Template([(b"", [(b"", values, 0)])])
    with pytest.raises(BufferError):
        values.append(2)
    assert page.render() == b"1\n"


@settings(deadline=None, derandomize=True)
@given(st.text(st.characters(codec="utf-8")))
def test_label_values_stay_text(text):
    page = render([(DEVICE_UP, {"uuid": text}, 1)], "n", Format.TEXT).decode()
    assert Scrape(page).series == [("device_up", {"node": "n", "uuid": text}, 1)]


@pytest.mark.parametrize(
    ("accept", "style"),
    [
        (b"", Format.TEXT),
        (b"application/openmetrics-text; version=1.0.0", Format.OPENMETRICS),
        (b"application/openmetrics-text;q=0.3,text/plain;q=0.9", Format.TEXT),
        (b"application/openmetrics-text;q=0", Format.TEXT),
        (b"application/openmetrics-text;q=\xff", Format.TEXT),
    ],
)
def test_negotiation(accept, style):
    assert negotiate(accept, b"") == (style, False)
