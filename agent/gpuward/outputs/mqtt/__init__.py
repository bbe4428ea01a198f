"""Sends events and the node's state to an MQTT broker."""
