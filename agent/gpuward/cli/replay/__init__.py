"""`gpuward replay`: runs the agent's health rules over a saved kernel log.

A line's way through it:

1. `compression` and `saved_log` read the file, and pick out the lines that may matter.
2. `records` and `wrappers` find the kernel's message in each, and `hosts` tells whose it is.
3. `run` parses the message, and hands it to that host's `node`, which runs the health rules.
4. `rendering` prints the result, with the lines that were `passed_over`.
"""
