"""The polled checks. Each looks at one cycle of one device, and `debounce` decides what has lasted.

To add one, write a module here with a list `CHECKS` of `Check`, name that module in `registry`, and
give its fault a row in faults.toml.

An absent reading is NaN, which fails every comparison. A check that lacks a reading returns None.
"""
