"""How commands ask the agent: through its admin socket, over HTTP, or from its state file."""
