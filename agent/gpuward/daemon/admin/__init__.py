"""Commands to a running agent. Those that change it go through a Unix socket, never over TCP."""
