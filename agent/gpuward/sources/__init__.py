"""Where readings and signals come from."""
