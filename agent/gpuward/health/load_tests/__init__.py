"""The decisions about load tests. `sources/load_test` measures, and `daemon/load_tests` acts.

A *unit* is what one test runs on: a whole device or a MIG instance. A *round* is the tests that run
and are judged together, and a *trial* is all that happened to one unit in it.

`access` says whether a device may be put under load now. `judging` turns what a round of tests has
measured into results: `speeds` knows which figures can be compared, and `pairs` which end of a bad
copy is to blame. `recording` then raises and clears the faults, and writes the cards' records.
`health/validation/load_tests.py` says when validation wants a test.

None of it is imported until a test is wanted.
"""
