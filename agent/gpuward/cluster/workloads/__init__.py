"""Finds out which workloads hold each device, and how much of it each one uses.

`kubelet` lists the grants, `admin_access` drops those that hold nothing, `grants` matches the rest
to devices, `shares` divides each device among its holders, and `ledger` and `energy` add that up
over time. `tracker` runs these in turn.
"""
