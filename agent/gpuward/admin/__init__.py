"""Commands that change a running agent. They go through a Unix socket, never over TCP."""
