"""Metrics and events, to an OpenTelemetry collector."""
