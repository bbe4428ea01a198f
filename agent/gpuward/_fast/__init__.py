"""The compiled fast path; its sources are in ext/."""
