"""`gpuward fleet`: commands for the whole cluster, which run on a workstation.

- `status` shows what `overview` reads, through `rendering`. `agents`, `dead_slots` and `repairs`
  help it.
- `events` shows the recent events of all nodes.
- `job` tells whether code or hardware hit a job.
- `report` sums up a week, from what the client in `prometheus` reads.
- `switch` has `observe` and `enforce`. They set the fleet's switch: a ConfigMap that agents follow.
- `cleanup_command` removes what `cleanup` finds. `ownership` and `releases` tell whose it is.
"""
