"""Runs the site's `validation.commands`.

`tester` starts and ends each run, as `health/command_runs.py` decides, and `runner` makes one.
"""
