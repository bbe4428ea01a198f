"""Simulated nodes: C libraries with the vendors' ABIs, and the state that they answer from."""
