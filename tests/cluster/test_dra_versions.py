"""Kubernetes releases that the tests have no server of, as the client's schemas describe them."""

import pytest
from kubernetes import client

from gpuward.cluster import dra, names

SLICES, RULES = "resourceslices", "devicetaintrules"


class Discovery:
    def __init__(self, served):
        self._served = served

    def get(self, path):
        if path == dra.GROUP:
            return {"versions": [{"version": version} for version in self._served]}
        return {"resources": [{"name": name} for name in self._served[path.rpartition("/")[2]]]}


@pytest.mark.parametrize(
    ("served", "slices", "rules"),
    [
        ({"v1alpha3": [RULES], "v1beta1": [SLICES]}, "v1beta1", "v1alpha3"),
        ({"v1": [SLICES]}, "v1", None),
        ({"v1alpha3": [RULES], "v1beta2": [SLICES, RULES], "v1": [SLICES]}, "v1", "v1beta2"),
        ({"v1beta2": [SLICES, RULES], "v1": [SLICES, RULES]}, "v1", "v1"),
    ],
)
def test_each_kind_is_used_at_the_newest_version_that_has_it(served, slices, rules):
    expected = f"{dra.GROUP}/{slices}/{SLICES}", rules and f"{dra.GROUP}/{rules}/{RULES}"
    assert dra.discover(Discovery(served)) == expected


def test_a_rule_fits_every_version_that_kubernetes_has():
    node = {"metadata": {"name": "node", "uid": "1"}}
    offer = dra.Offer("gpu.nvidia.com", "node", "gpu-0", "GPU-0", "")
    taint = {"key": names.UNHEALTHY_TAINT, "value": "xid-48", "effect": "NoSchedule"}
    rule = dra.rule_for(node, offer, "0000:3b:00", taint)
    models = [name for name in dir(client) if name.endswith("DeviceTaintRule")]
    assert models
    for name in models:
        assert name.removesuffix("DeviceTaintRule").lower() in dra.VERSIONS
        spec = getattr(client, name).from_dict(rule).spec
        assert spec.model_dump(by_alias=True, exclude_none=True) == rule["spec"]
