"""Carries out what the repair ladder decides. It decides nothing itself.

    health, cluster, procfs --gathering--> Facts --health.repair.advance--> an act --acting-->

`executor` is that loop. `saving` keeps the ladder in the state file and on the Node, and `series`
gives its metrics. `holders` finds the processes that have a card open, and `placing` guesses pods'
cards where there is no kubelet. `reset` and `reboot` run the commands, through `commands`.

The agent holds only `gate`, which imports the rest once there is something for it to do.
"""
