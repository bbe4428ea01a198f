"""The compiled fast path. Its Cython sources are in ext/, and the .pyi files here give its types.

In a sampler, `engine` runs a device's plan, taking `turns` with the other devices. Each `step` of a
plan comes from `nvml`, `nvml_history`, `rsmi` or `derived`. `snapshot` carries the readings to the
agent. There `lookout` looks for a cycle that needs judging, `tape` keeps the last minute, and
`encoder` writes the Prometheus page.
"""
