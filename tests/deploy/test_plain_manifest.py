"""deploy/gpuward.yaml, on a real API server."""

import json

from gpuward.config import load
from tests.support import helm
from tests.support.cluster import (
    start_cluster,
)
from tests.support.installed import NVIDIA, PODS
from tests.support.pod import variables_of
from tests.support.tools import eventually


def test_the_plain_manifest_where_critical_pods_need_a_quota_as_on_gke(tmp_path):
    critical = {"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical"]}
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    limit = version | {
        "kind": "ResourceQuotaConfiguration",
        "limitedResources": [{"resource": "pods", "matchScopes": [critical]}],
    }
    plugins = [{"name": "ResourceQuota", "configuration": limit}]
    admission = tmp_path / "admission.json"
    admission.write_text(
        json.dumps(version | {"kind": "AdmissionConfiguration", "plugins": plugins})
    )
    with start_cluster(
        controllers=["daemonset-controller", "resourcequota-controller"],
        api_flags=[f"--admission-control-config-file={admission}"],
    ) as limited:
        limited.create_node("plain", labels=NVIDIA)
        limited.kubectl("apply", "--validate=strict", "-f", helm.DEPLOY / "gpuward.yaml")
        (pod,) = eventually(lambda: limited.items(PODS))
        assert load(environment=variables_of(pod["spec"])).kubernetes.namespace == "gpuward"
        elsewhere = {"metadata": {"name": "no-quota"}, "spec": pod["spec"]}
        _, answer = limited.request("POST", "/api/v1/namespaces/default/pods", elsewhere)
        assert "insufficient quota" in answer["message"]
