"""Small tools that any layer with I/O may use."""
