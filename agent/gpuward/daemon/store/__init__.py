"""The state that outlives the agent, in SQLite. `state_store.StateStore` is the way in.

`database` reads and writes the file, and `upgrade` reads its older formats. `reserve` notes cleared
faults while the disk is full. `schedule` decides when the health loop saves.
"""
