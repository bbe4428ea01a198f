"""The kernel's log: following it, and finding the drivers' reports in it.

`follower` is the source. It runs one of `readers` on a thread, and they give each message to
`parser` and to the site's `log_rules`. `prefixes` tells the kernel's lines from other programs',
and `chosen_text` finds the parts of a message that a user could have chosen.
"""
