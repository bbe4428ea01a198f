"""Carries out what the repair ladder decides. It decides nothing itself.

    health, cluster, procfs --gathering--> Facts --health.repair.advance--> an act --acting-->

`executor` is that loop, and `saving` saves the ladder in the state file and on the Node. `holders`
finds who has a card open, and `reset` and `reboot` run the commands, through `commands`.

Only `daemon.repair_gate` imports this package, and only once there is something for it to do.
"""
