"""Finds out which workloads hold each device, and how much of it each one uses.

`kubelet` lists the grants, `admin_access` drops those that hold nothing, `grants` matches the rest
to devices, and `ledger` divides each device among its holders. `tracker` runs these in turn.
"""
