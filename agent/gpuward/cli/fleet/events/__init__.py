"""`gpuward fleet events`: `history` reads the agents' Events, and `rendering` shows them."""
