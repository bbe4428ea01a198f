"""Queries about RDMA ports, for the Node and Fleet dashboards."""

PORT_LEGEND = "{{rdma_port}}"


def per_port(series: str, *labels: str) -> str:
    """One series for each port and value of `labels`.

    The label `rdma_port` is the name that the port has in faults and in `gpuward status`: such as
    `mlx5_0/1`, or for a member of a bond its interface.
    """
    numbered = f'label_join({series}, "rdma_port", "/", "device", "port")'
    named = f'label_replace({numbered}, "rdma_port", "$1", "member", "(.+)")'
    return f"max by ({', '.join(['rdma_port', *labels])}) ({named})"
