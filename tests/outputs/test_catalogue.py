"""The metric catalogue agrees with itself."""

from gpuward.model import metrics
from gpuward.model.metric_types import Metric, Unit

GROUPS = [group for group in vars(metrics).values() if isinstance(group, tuple)]
CATALOGUE = {metric for group in GROUPS for metric in group if isinstance(metric, Metric)}


def test_every_name_ends_in_its_unit():
    for metric in CATALOGUE:
        name = metric.name.removesuffix("_total")
        fitting = [unit for unit in Unit if name.endswith(unit.suffix)]
        assert metric.unit is max(fitting, key=lambda unit: len(unit.suffix)), metric.name


def test_every_metric_is_in_a_group_of_the_reference():
    assert {value for value in vars(metrics).values() if isinstance(value, Metric)} <= CATALOGUE
