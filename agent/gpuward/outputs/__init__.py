"""Where readings, verdicts and events go: HTTP and Prometheus, OTLP and MQTT.

An output reads the node through a `NodeView` and changes nothing. One that pushes is a sink.
`dcgm/` and `dcu.py` give the series of two other exporters.

What other packages import:
- `output.Output` and `view.NodeView`: what an output is, and what it may read.
- `registry`: `create_outputs` and `check_outputs`. A new output is one line there.
- `http.output.HttpOutput`: the output that is always on.
- `http.api` and `http.paths`: the JSON routes, which the admin socket and the tool use too.
- `outbox.DurableOutbox`: undelivered events, which are saved with the node's state.
- `dcgm.counters`: the reader of dcgm-exporter's counters file.
"""
