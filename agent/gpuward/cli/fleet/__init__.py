"""`gpuward fleet`: commands for the whole cluster, which run on a workstation.

`status`, `events`, `cards`, `job`, `report` and `cleanup` each have a folder. `switch` has
`observe` and `enforce`, which set the fleet's switch: a ConfigMap that the agents follow.

They share:

- `prometheus`: reading the agents' series;
- `spans`: stretches of time;
- `releases`: which installation a DaemonSet or a pod of agents belongs to.
"""
