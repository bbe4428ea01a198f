"""The settings while the agent runs.

`file` reads each edit, and refuses a bad one. `live` lays the Node's pool over the result.
"""
