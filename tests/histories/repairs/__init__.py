"""The histories in which the agent repairs its node and load-tests its cards.

`site` is the truth: the work on the node, what a reset or a reboot really does, and the rest of the
fleet. `executor` drives the real ladder on it, and `load_tester` the real judging of load tests.
`happenings` get in their way. `oracle` says what may be done, and `ending` where it all must lead.
"""
