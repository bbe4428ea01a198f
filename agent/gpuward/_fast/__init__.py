"""The compiled fast path. Its Cython sources are in ext/, and the .pyi files here give its types.

`engine` runs a device's steps, which come from `nvml`, `nvml_history`, `rsmi` and `derived`.
`snapshot` carries the readings to the agent, and `encoder` writes them into a Prometheus page.
"""
