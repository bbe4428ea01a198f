"""Reads the agents' series from Prometheus, for `fleet job` and `fleet report`.

- `options` gives a command its `client`, and `promql` quotes the text in a query.
- `past` reads a long window in pieces, and shows its `progress`.
- `scrape_jobs` tells the agents' series from those of the stand-in for dcgm-exporter.
- `labels` tells which pod, incident or device a series is about.
"""
