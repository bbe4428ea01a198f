"""The same policy, run over a saved log.

`saved_log` picks candidate lines out of a file, `records` and `wrappers` find the kernel's message
in each, `hosts` says whose it is, and `run` hands it to that host's `node`. `reports` prints.
"""
