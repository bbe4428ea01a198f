"""What describes a metric: its unit, its range and its name in OTLP. `metrics` lists them all."""

from collections.abc import Mapping
from enum import Enum
from typing import Literal, NamedTuple

from msgspec import Struct

from gpuward.model.vendors import Vendor


class Unit(Enum):
    """A base unit. Prometheus has its `suffix` in a metric's name, and OTLP its `symbol` apart."""

    NONE = "", ""
    RATIO = "_ratio", "1"
    SECONDS = "_seconds", "s"
    BYTES = "_bytes", "By"
    BYTES_PER_SECOND = "_bytes_per_second", "By/s"
    CELSIUS = "_celsius", "Cel"
    WATTS = "_watts", "W"
    JOULES = "_joules", "J"
    HERTZ = "_hertz", "Hz"

    def __init__(self, suffix: str, symbol: str) -> None:
        self.suffix = suffix
        self.symbol = symbol


class Quantity(NamedTuple):
    """What a metric measures: the range of its possible values, and their unit.

    A reading outside the range is dropped. Each range is wide enough for any real reading, and too
    narrow for the huge numbers that drivers return to mean "no value".
    """

    lowest: float
    highest: float
    unit: Unit = Unit.NONE


FLAG = Quantity(0, 1)
COUNT = Quantity(0, 2**62)
ROWS = Quantity(0, 2**24)
CODE = Quantity(0, 999)
GENERATION = Quantity(1, 16)
LANES = Quantity(1, 32)
RATIO = Quantity(0, 1, Unit.RATIO)
SECONDS = Quantity(0, 1e9, Unit.SECONDS)
UNIX_TIME = Quantity(0, 2**62, Unit.SECONDS)
BYTES = Quantity(0, 2**46, Unit.BYTES)
TRAFFIC = Quantity(0, 2**62, Unit.BYTES)
PCIE_RATE = Quantity(0, 1e12, Unit.BYTES_PER_SECOND)
NVLINK_RATE = Quantity(0, 1e14, Unit.BYTES_PER_SECOND)
CELSIUS = Quantity(1, 200, Unit.CELSIUS)
MARGIN = Quantity(-150, 150, Unit.CELSIUS)
WATTS = Quantity(0, 20_000, Unit.WATTS)
POWER_LIMIT = Quantity(1, 20_000, Unit.WATTS)
JOULES = Quantity(0, 1e13, Unit.JOULES)
HERTZ = Quantity(0, 1e11, Unit.HERTZ)

# The vendors whose devices can have a metric.
ANY: tuple[Vendor, ...] = ()
NVIDIA = (Vendor.NVIDIA,)
HYGON = (Vendor.HYGON,)

OtlpKind = Literal["gauge", "counter", "updowncounter"]


class Convention(Struct, frozen=True):
    """The OpenTelemetry semantic convention (`hw.*`) under which OTLP exports a metric."""

    name: str
    kind: OtlpKind = "gauge"
    fixed: dict[str, str] = {}  # Attributes that all its series have.
    unit: str = ""  # Only for a metric that has no unit of its own.
    # One of our labels, the attribute that it becomes, and what its values become. A series with
    # any other value of that label keeps gpuward's name.
    label: str = ""
    attribute: str = ""
    values: dict[str, str] = {}


class Metric(Struct, frozen=True, eq=False):
    """One family of series."""

    name: str  # Without PREFIX.
    help: str
    vendors: tuple[Vendor, ...] = ANY
    quantity: Quantity = COUNT
    # The labels beside those of the node and the device, each with its values, or () for any.
    labels: Mapping[str, tuple[str, ...]] = {}
    otlp: Convention | None = None
    # Health acts on this reading, so after a change the sampler reads it again in the next cycle.
    watched: bool = False

    @property
    def kind(self) -> Literal["counter", "gauge"]:
        """By Prometheus's rule that counters, and only counters, end in `_total`."""
        return "counter" if self.name.endswith("_total") else "gauge"

    @property
    def unit(self) -> Unit:
        return self.quantity.unit

    @property
    def bounds(self) -> tuple[float, float]:
        return self.quantity.lowest, self.quantity.highest
