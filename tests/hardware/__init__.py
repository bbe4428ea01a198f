"""Checks of the agent against real devices."""
