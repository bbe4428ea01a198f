"""Where readings and verdicts go."""
