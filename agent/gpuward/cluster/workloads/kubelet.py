"""The kubelet's pod-resources API. Imported only where its socket exists."""

from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from gpuward.cluster.workloads.grants import Grant
from gpuward.model.workloads import Workload

LIST = "/v1.PodResourcesLister/List"
TIMEOUT = 5
LARGEST_REPLY = 16 * 2**20
# The fields that are read, from k8s.io/kubelet's podresources/v1/api.proto. * is repeated.
MESSAGES = {
    "ListResponse": {1: "pods *Pod"},
    "Pod": {1: "name string", 2: "namespace string", 3: "containers *Container"},
    "Container": {1: "name string", 2: "devices *Devices", 5: "claims *Claim"},
    "Devices": {1: "resource string", 2: "ids *string"},
    "Claim": {2: "name string", 4: "devices *ClaimedDevice"},
    "ClaimedDevice": {2: "driver string", 3: "pool string", 4: "name string"},
}


def _list_response_type() -> Any:
    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="pod_resources.proto", syntax="proto3")
    for message, fields in MESSAGES.items():
        described = file.message_type.add(name=message)
        for number, text in fields.items():
            name, kind = text.split()
            field = described.field.add(name=name, number=number)
            field.label = field_type.LABEL_REPEATED if "*" in kind else field_type.LABEL_OPTIONAL
            if kind.lstrip("*") == "string":
                field.type = field_type.TYPE_STRING
            else:
                field.type, field.type_name = field_type.TYPE_MESSAGE, kind.replace("*", ".")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("ListResponse"))


ListResponse = _list_response_type()


def list_grants(socket: Path) -> list[Grant]:
    """Blocks, and raises OSError. A fresh channel every time outlives the kubelet's restarts."""
    options = [
        ("grpc.max_receive_message_length", LARGEST_REPLY),
        ("grpc.default_authority", "localhost"),
        ("grpc.enable_http_proxy", 0),
    ]
    try:
        with grpc.insecure_channel(f"unix:{socket}", options) as channel:
            call = channel.unary_unary(LIST, response_deserializer=ListResponse.FromString)
            reply = call(b"", timeout=TIMEOUT)
    except grpc.RpcError as error:
        raise OSError(error.code().name.lower().replace("_", " ")) from None
    grants = []
    for pod in reply.pods:
        for container in pod.containers:
            workload = Workload(pod.namespace, pod.name, container.name)
            for devices in container.devices:
                grants += [Grant(workload, devices.resource, id_) for id_ in devices.ids]
            for claim in container.claims:
                grants += [
                    Grant(workload, device.driver, device.name, claim.name, device.pool)
                    for device in claim.devices
                ]
    return grants
