"""Sends metrics and events to an OpenTelemetry collector.

`settings.py` creates the sink in `sink.py`. That has `records.py` encode each request, and
`exporter.py` send it over HTTP or gRPC. Metrics and logs are OTLP's two "signals" that we send.
"""
