"""Reads RDMA ports from sysfs: InfiniBand, RoCE with its bonds, and EFA.

`nics` finds the devices and their files, `rails` and `routes` decide which carry the accelerators'
traffic, and `ports` makes readings of the files' texts. `scanner` takes them through each round.
"""
