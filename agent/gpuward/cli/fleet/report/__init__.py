"""`gpuward fleet report`: what failed over a week or so, and what it cost.

A week of a large fleet is hundreds of millions of samples, and only a few thousand of them matter.
So `prometheus.past` first asks for a coarse view, and then for raw samples only where something
changed. No recording rule is read.

- `coverage` finds when each node was watched, and `gaps` says where it was not.
- `incidents` puts each incident together, and `losses` finds the device-hours that it cost.
- `idleness` and `returns` find the idle devices and the cards to return.
- `figures` adds up, and `gather` runs all of these to make the `Report` of `model`.
- `sections` puts that in words, for `text` and for the HTML `page`.

A figure that is not known is None, never 0.
"""
