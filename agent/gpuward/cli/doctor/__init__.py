"""`gpuward doctor`: finds out why a node's accelerators are not usable.

A check is a function from `facts.Facts` to `findings.Finding`s. `examine` lists the checks and runs
them, and `rendering` prints what they find. `vendors` has the advice that differs by vendor.
"""
