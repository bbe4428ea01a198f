"""The two encoders of /metrics, and the choice of a format."""

from array import array
from math import inf, nan

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import parser as text_parser
from prometheus_client.openmetrics import parser as openmetrics_parser

from gpuward._fast.encoder import Template
from gpuward.model.metrics import DEVICE_UP, PREFIX, READINGS
from gpuward.outputs.prometheus.collector import MeasurementCollector
from gpuward.outputs.prometheus.exposition import Format, SeriesEncoder
from gpuward.outputs.prometheus.negotiation import negotiate
from tests.support.agent import Scrape

DECIMALS = st.builds(
    lambda n, places: n / 10**places, st.integers(-(2**60), 2**60), st.integers(0, 9)
)


def alone(values, position):
    return Template([(b"", b"", [(b"", b"", values, position)])])


def text_of(value):
    return alone(array("d", [value]), 0).render().decode()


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
        [
            (b"#a\n", b"a", [(b"", b" ", values, 0)]),
            (b"#b\n", b"b", [(b"", b" ", values, n) for n in (1, 2)]),
        ]
    )
    assert page.render(b"end") == b"#b\nb 1\nend"
    values[0], values[1] = 2, nan
    assert page.render() == b"#a\na 2\n"


def test_an_encoder_that_is_used_again_gives_what_a_new_one_would():
    used = SeriesEncoder("n", Format.TEXT)
    for values in ({}, {"a": 1, "b": nan}, {"a": nan, "b": 2}, {"a": 1, "c": 2}, {"c": 3}, {}, {}):
        found = [(DEVICE_UP, {"uuid": uuid}, value) for uuid, value in values.items()]
        assert used.encode(found) == SeriesEncoder("n", Format.TEXT).encode(found)


def test_a_template_cannot_read_outside_its_arrays():
    values = array("d", [1])
    with pytest.raises(IndexError):
        alone(values, 1)
    page = alone(values, 0)
    with pytest.raises(BufferError):
        values.append(2)
    assert page.render() == b"1\n"


@settings(deadline=None, derandomize=True)
@given(st.text(st.characters(codec="utf-8")))
def test_label_values_stay_text(text):
    page = SeriesEncoder("n", Format.TEXT).encode([(DEVICE_UP, {"uuid": text}, 1)]).decode()
    assert Scrape(page).series == [("device_up", {"node": "n", "uuid": text}, 1)]


LABELS = st.dictionaries(
    st.from_regex(r"x[a-z_]{0,5}", fullmatch=True),
    st.text(st.characters(codec="utf-8")),
    max_size=3,
)
MEASUREMENTS = st.lists(
    st.tuples(st.sampled_from(READINGS), LABELS, st.floats(min_value=0) | st.just(nan)),
    unique_by=lambda one: (one[0].name, *sorted(one[1].items())),
)


def with_cython(found, style):
    return SeriesEncoder("n", style).encode(found) + b"# EOF\n"


def with_prometheus_client(found, style):
    return negotiate(style.value.encode(), b"").encode(MeasurementCollector(found, "n"))


@pytest.mark.parametrize("encoder", [with_cython, with_prometheus_client])
def test_a_label_that_is_not_utf_8_does_not_fail_the_scrape(encoder):
    assert b'uuid="a?"' in encoder([(DEVICE_UP, {"uuid": "a\udcff"}, 1)], Format.TEXT)


@pytest.mark.parametrize(
    ("style", "parser"), [(Format.TEXT, text_parser), (Format.OPENMETRICS, openmetrics_parser)]
)
@pytest.mark.parametrize("encoder", [with_cython, with_prometheus_client])
@settings(max_examples=200, deadline=None, derandomize=True)
@given(MEASUREMENTS)
def test_prometheus_clients_parsers_read_back_any_page(encoder, style, parser, found):
    page = encoder(found, style).decode()
    read = [
        (sample.name, family.type, sorted(sample.labels.items()), float(sample.value))
        for family in parser.text_string_to_metric_families(page)
        for sample in family.samples
    ]
    assert sorted(read) == sorted(
        (PREFIX + metric.name, metric.kind, sorted({"node": "n", **labels}.items()), value)
        for metric, labels, value in found
        if value < inf
    )


EARLY_PROMETHEUS_2 = (
    b"application/openmetrics-text; version=0.0.1,text/plain;version=0.0.4;q=0.5,*/*;q=0.1"
)
PROMETHEUS_3 = (
    b"application/openmetrics-text;version=1.0.0;escaping=allow-utf-8;q=0.6,"
    b"application/openmetrics-text;version=0.0.1;q=0.5,"
    b"text/plain;version=1.0.0;escaping=allow-utf-8;q=0.4,text/plain;version=0.0.4;q=0.3,*/*;q=0.2"
)


@pytest.mark.parametrize(
    ("accept", "style"),
    [
        (b"", Format.TEXT),
        (b"application/openmetrics-text; version=1.0.0", Format.OPENMETRICS),
        (b"application/openmetrics-text;q=0.3,text/plain;q=0.9", Format.TEXT),
        (b"application/openmetrics-text;q=0", Format.TEXT),
        (b"application/openmetrics-text;q=\xff", Format.TEXT),
        (b"text/plain;q=0.5,Application/OpenMetrics-Text", Format.OPENMETRICS),
        (b"application/openmetrics-text;version=2.0.0;escaping=dots", Format.OPENMETRICS),
        (b"text/plain;version=1.0.0;escaping=values", Format.TEXT),
        (EARLY_PROMETHEUS_2, Format.OPENMETRICS),
        (PROMETHEUS_3, Format.OPENMETRICS),
    ],
)
def test_negotiation(accept, style):
    chosen = negotiate(accept, b"")
    assert (chosen.style, chosen.gzip) == (style, False)
    page = chosen.encode(MeasurementCollector([(DEVICE_UP, {}, 1)], "n"))
    assert b'\ngpuward_device_up{node="n"} 1' in page
    assert page.endswith(b"# EOF\n") == (style is Format.OPENMETRICS)


@pytest.mark.parametrize(
    ("offered", "gzip"),
    [(b"br, GZip;q=0.5", True), (b"gzip;q=0", False), (b"gzip;q=\xff", False), (b"br", False)],
)
def test_gzip_is_used_only_where_it_is_accepted(offered, gzip):
    assert negotiate(b"", offered).gzip is gzip
