"""The sampler: a child process that loads one vendor's library, and reads its devices.

In the agent, `supervisor` keeps it running and `roster` keeps its devices. In the child, `__main__`
starts a `device_task` for each device, on a vendor's `backend`. Readings travel through shared
memory, with a row for each device, and everything else as the messages of `protocol`.
"""
