"""The series of NVIDIA's dcgm-exporter, made from our own readings.

Start at `exporter.py`. `counters.py` reads the user's list of fields, `fields.py` says how each is
computed, `labels.py` how it is labelled, and `renderer.py` puts those together.
"""
