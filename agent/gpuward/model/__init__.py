"""What the other layers talk about: devices, readings, signals, faults and metrics."""
