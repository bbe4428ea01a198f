"""The kernel's log: following it, and finding the drivers' reports in it."""
