"""The same policy, run over a saved log."""
