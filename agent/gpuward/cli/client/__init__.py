"""Asking a running agent, through its admin socket or over HTTP."""
