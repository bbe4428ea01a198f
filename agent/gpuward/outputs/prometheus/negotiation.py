"""Picks the format and the compression of /metrics from a request's headers."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from prometheus_client.exposition import choose_encoder, gzip_accepted
from prometheus_client.registry import Collector

from gpuward.outputs.prometheus.exposition import Format


class Negotiated(NamedTuple):
    """The form in which one client gets the page."""

    style: Format
    encode: Callable[[Collector], bytes]  # prometheus-client's encoder for that format.
    gzip: bool


@lru_cache(maxsize=16)
def negotiate(accept: bytes, accept_encoding: bytes) -> Negotiated:
    encode, content_type = choose_encoder(_preferred_types(accept.decode("latin-1")))
    return Negotiated(
        Format(content_type), encode, gzip_accepted(accept_encoding.decode("latin-1"))
    )


def _preferred_types(accept: str) -> str:
    """The media types that the client accepts, and likes no less than plain text.

    `choose_encoder` ignores `q`, so it would give OpenMetrics to a client that refuses it. It also
    promises any `version` and `escaping` that is asked for, which the devices' series would not
    follow, so the types are passed on without their parameters.
    """
    qualities: dict[str, float] = {}
    for offer in accept.lower().split(","):
        name, *parameters = (part.strip() for part in offer.split(";"))
        try:
            quality = next((float(text[2:]) for text in parameters if text.startswith("q=")), 1.0)
        except ValueError:
            continue
        if quality > qualities.get(name, 0):
            qualities[name] = quality
    of_plain_text = qualities.get("text/plain", 0)
    return ",".join(name for name, quality in qualities.items() if quality >= of_plain_text)
