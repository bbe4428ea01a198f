"""dcgm-exporter's series, from our readings."""
