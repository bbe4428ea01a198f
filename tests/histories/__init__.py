"""Seeded histories of a node in which the truth is known, held against the agent's verdicts.

`hardware` is a machine, with no logic from gpuward. `happenings` are what can befall it. `agent`
runs the real health machine and taint plan on it, on a virtual clock. `oracle` says what must hold.
The `cluster` around it and the `host` around its cards each have their own happenings and oracle,
as do `repairs`.
"""
