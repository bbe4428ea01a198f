"""Runs load tests for validation and for `gpuward loadtest`, one round at a time.

`service` is all that the agent holds until a test is first wanted. `tester` then queues the rounds,
and `rounds` runs one, with a `member` for each device. What may run, and what a result means, is
decided in `health/load_tests`.
"""
