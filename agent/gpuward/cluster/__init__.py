"""What the agent writes to Kubernetes."""
